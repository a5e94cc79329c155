# The host's half of the bootstrap. script.go fills in the words between at
# signs and joins the lines, so every command ends in a semicolon and comments
# take whole lines. Variables have a prefix because assigning to one that the
# login exported would change the daemon's environment.
#
# A launch from the cache forks once, for uname.

# The marker is in two pieces so that a start-up file which lists processes
# does not print it. The second word may be a path, so echo will not do, which
# acts on backslashes. The path is only for people, and is cut at a newline.
say() { printf "%s-boot: %s\n" golaunch "$1${2+ }${2%%[[:cntrl:]]*}${3+ }$3"; };

need() {
	for gl_tool; do
		command -v "$gl_tool" >/dev/null || { say lacks "$gl_tool"; exit 1; };
	done;
};

# Someone else's link could be pointed elsewhere after the check.
ours() { [ -O "$1" ] && [ ! -h "$1" ]; };

runnable() { [ -f "$1" ] && ours "$1" && [ -x "$1" ]; };

intact() { runnable "$1" && [ "$(cksum <"$1")" = "$gl_sum" ]; };

# A keeper writes its copy's stamp if all has ended well, and a launch empties it.
# So a copy is checked again if it has since been written to, crashed or hung.
trusted() {
	@TRUST@ && runnable "$1/$gl_name" && [ -s "$1/ok-$gl_name" ] && [ "$1/ok-$gl_name" -nt "$1/$gl_name" ] &&
		true 2>/dev/null >"$1/ok-$gl_name";
};

launch() {
	if ours "$1" && { trusted "$1" || intact "$1/$gl_name"; }; then
		say exec "$1/$gl_name";
		exec "$1/$gl_name" @ARGS@;
	fi;
};

skip() { say skip "$gl_dir" "$1"; exit 0; };

# Keeps seven copies beside the one to come, and removes what a killed upload
# left over a day ago.
prune() (
	cd "$gl_dir" || exit;
	ls -t | {
		gl_n=0;
		while command read -r gl_old; do
			case $gl_old in
			"$gl_name") ;;
			golaunch-*) gl_n=$((gl_n + 1)); [ $gl_n -le 7 ] || rm -f "$gl_old" "ok-$gl_old";;
			esac;
		done;
	};
	find . -name "upload.*" -mtime +0 -exec rm -f {} +;
);

# Tells descriptor 3 that input is arriving, a few times a second. Buffers on the
# way hold megabytes, so the head cannot tell from its writes that bytes move.
# With a count of one, dd takes what has arrived and waits for no more.
report() {
	while gl_read=$(LC_ALL=C dd bs=65536 count=1 2>&1 >/dev/null); do
		case $gl_read in
		0+1* | 1+0*) say received >&3;;
		*) break;;
		esac;
		timeout 0.2 cat && return;
	done;
	cat;
};

# Copies its input, and has it reported if the host has the means.
receive() { { { tee /dev/fd/5 || cat; } 5>&1 >&4 | report >/dev/null; } 4>&1; };

# Copies gl_size bytes of its input. If they come in pieces, it asks for each but the first.
take() {
	while [ "$gl_size" -gt "${gl_piece:-$gl_size}" ]; do
		head -c "$gl_piece";
		gl_size=$((gl_size - gl_piece));
		say more >&3;
	done;
	head -c "$gl_size";
};

# Tries to put the daemon in gl_dir, and fails only if the head is gone.
# As a subshell it keeps its umask and traps from the daemon.
fetch() (
	umask 077;
	mkdir -p "$gl_dir" || skip "cannot be created";
	ours "$gl_dir" || skip "is a link or belongs to someone else";
	gl_tmp=;
	trap "rm -f \"\$gl_tmp\"" EXIT;
	trap "exit 1" HUP INT TERM PIPE;
	chmod 700 "$gl_dir" || skip "is not writable";
	prune;

	# A process id would not be unique among hosts that share the folder.
	gl_tmp=$(mktemp "$gl_dir/upload.XXXXXXXX") || skip "is not writable";

	# An empty file runs as a script that succeeds, unless the mount is noexec.
	chmod 700 "$gl_tmp" && "$gl_tmp" || skip "does not allow programs to run";

	# Unpacking with gzip is a third of a first launch. A zstd may lack its libraries.
	if zstd -V >/dev/null; then
		say "send zstd" "$gl_dir"; set -- zstd -dc;
	elif command -v gzip >/dev/null; then
		say "send gzip" "$gl_dir"; set -- gzip -dc;
	else
		say "send raw" "$gl_dir"; set -- cat;
	fi;
	read -r gl_size gl_piece || exit 1;

	# When the disk fills, the rest must still be taken off the input.
	{ take | receive | { "$@" >"$gl_tmp"; cat >/dev/null; }; } 3>&1;
	intact "$gl_tmp" || skip "is full, or the upload was damaged or could not be unpacked";

	# Linking never replaces a file. On NFS, replacing a good copy would crash
	# the hosts that already run it. Renaming is for a bad copy, and for file
	# systems without links.
	gl_file=$gl_dir/$gl_name;
	ln "$gl_tmp" "$gl_file" || intact "$gl_file" || mv -f "$gl_tmp" "$gl_file" || skip "is not writable";
);

# Sets gl_dir. A relative path could be taken for an option.
absolute() { case $1 in /*) gl_dir=$1;; *) gl_dir=$PWD/$1;; esac; };

need uname cksum;
gl_name=@NAME@;
gl_sum="@SUM@";
gl_host=$(uname -sm);
if [ "$gl_host" != "@UNAME@" ]; then
	say platform "$gl_host";
	read -r gl_name gl_sum || exit 1;
fi;

# The positional parameters become the folders to try, in order.
set --;
case $XDG_CACHE_HOME in
/*) set -- "$XDG_CACHE_HOME/golaunch";;
*) [ -d "$HOME" ] && absolute "$HOME" && set -- "$gl_dir/.cache/golaunch";;
esac;
[ $# = 0 ] || launch "$1";
gl_user=${USER:-$(id -u)};
for gl_dir in @FALLBACKS@; do
	[ -d "$gl_dir" ] || continue;
	absolute "$gl_dir";
	launch "$gl_dir/golaunch-$gl_user";
	set -- "$@" "$gl_dir/golaunch-$gl_user";
done;

need cat chmod head mkdir mktemp mv rm;
for gl_dir; do
	fetch 2>/dev/null || exit 1;
	launch "$gl_dir";
done;
say nowhere;
exit 1
