# Goes before script.sh on a host that shares its input with others, and is
# written by the same rules. That script takes the first line of each answer with
# read, and the line is a number only if so many bytes follow. Its other use of
# read, for the names of old copies, must keep clear of this by saying "command".
read() {
	while command read -r gl_to; do
		case $gl_to in *,"$@NUMBER@",*) command read "$@"; return;; esac;
		command read -r gl_to || break;
		case $gl_to in *[!0-9]*) ;; *) head -c "$gl_to" >/dev/null;; esac;
	done;
	return 1;
};
