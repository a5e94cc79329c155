package exception

import "testing"

func TestExceptionsThatDifferOnlyInNumbersAreTheSame(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"rank 3 (pid 412) on node7", "rank 12 (pid 9) on node10", true},
		{"peer [10.0.0.1]:4410", "peer [10.0.0.12]:52", true},
		{"peer [fe80::1a2b]:1", "peer [fe80::9c]:2", true},
		{"object at 0x7f3a9c", "object at 0xdeadbeef", true},
		{"shard_3.bin", "shard_10.bin", true},
		{"step   9", "step 100", true},
		{"'lr'", "'momentum'", false},
		{"bad face", "bad cafe", false},
		{"rank 3", "rank", false},
	} {
		a, b := Exception{"Error", c.a, "one path"}, Exception{"Error", c.b, "another"}
		if Same(a, b) != c.same {
			t.Errorf("%q and %q have the keys %q and %q", c.a, c.b, Key(c.a), Key(c.b))
		}
	}
}

func TestExceptionsOfDifferentTypesAreNotTheSame(t *testing.T) {
	if Same(Exception{Type: "KeyError"}, Exception{Type: "ValueError"}) {
		t.Error("they are")
	}
}
