package sshlogin

import (
	"errors"
	"net"
	"os/exec"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

// labModule is an NSS module that knows one name.
const labModule = `
#include <netdb.h>
#include <nss.h>
#include <string.h>

enum nss_status _nss_lab_gethostbyname2_r(const char *name, int family, struct hostent *host, char *buf, size_t size, int *err, int *herr) {
	static char loopback[] = {127, 0, 0, 1}, *addrs[] = {loopback, 0};
	if (family != AF_INET || strcmp(name, "listed.invalid") != 0) {
		*herr = HOST_NOT_FOUND;
		return NSS_STATUS_NOTFOUND;
	}
	*host = (struct hostent){"listed.invalid", addrs + 1, AF_INET, 4, addrs};
	return NSS_STATUS_SUCCESS;
}
`

func TestNameThatOnlyAnNSSModuleKnowsIsReached(t *testing.T) {
	testenv.Long(t, "a C compiler")
	testenv.Program(t, "getent")
	l := newLab(t)
	out, err := exec.Command(testenv.Program(t, "cc"), "-shared", "-fPIC", "-o", l.path("libnss_lab.so.2"), l.write("lab.c", labModule)).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Setenv("LD_LIBRARY_PATH", l.path(""))
	resolver := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = resolver })
	testenv.NoNameServer()

	l.write("known_hosts", "*.invalid "+l.hostKey.line())
	l.configure("Host alias\nHostName listed.invalid\nHost *.invalid\nHostName %h\nHost inner\nProxyJump alias\nHostKeyAlias inner.invalid")
	c := newClient(t)
	c.nsswitch = l.write("nsswitch.conf", "# hosts: other\npasswd: files\nhosts:\tfiles absent [ NOTFOUND=return ] dns lab # comment\n")
	for _, host := range []string{"listed.invalid", "alias", "inner"} {
		must(t, echo(t, c, Target{Host: host}))
	}
	err = echo(t, c, Target{Host: "misspelt.invalid"})
	wantError(t, err, "the name misspelt.invalid does not resolve", "check its spelling")
	if !errors.As(err, new(net.Error)) {
		t.Error("a caller that waits for hosts would not try again")
	}
}
