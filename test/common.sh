# What test/run and test/api share.

# The cluster's users must be able to read the tools, and root's home is closed
# to them. test/internal/tools makes the same choice for plain `go test`.
if ((EUID == 0)); then
	cache=/var/cache
else
	cache=${XDG_CACHE_HOME:-$HOME/.cache}
fi
export GOLAUNCH_TEST_TOOLS=${GOLAUNCH_TEST_TOOLS:-$cache/golaunch-test}

step() { echo "== $*"; }
have() { command -v "$1" >/dev/null; }

# without WHY goes on without a component, unless this is CI.
without() {
	echo "test/$(basename "$0"): $1" >&2
	[[ ${CI:-} != true ]] || exit 1
}
