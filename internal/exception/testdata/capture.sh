#!/bin/bash
# Runs the programs in programs/ and keeps their stderr in stderr/.
#
#	capture.sh native | languages | torch PYTHON | cuda PYTHON | mpi NAME PREFIX | ucx PREFIX
#	capture.sh barrier NAME MPICC... | peer NAME PREFIX LAUNCHER...
#
# PREFIX holds an MPI's include/ and lib/; Intel MPI comes without headers, so set
# CPATH to MPICH's.
set -u
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$here/stderr"
cp "$here"/programs/* "$work"
cd "$work" || exit
ulimit -c 0
export UCX_NET_DEVICES=lo FI_TCP_IFACE=lo OMPI_MCA_btl_tcp_if_include=lo GLOO_SOCKET_IFNAME=lo

neutral() {
	sed -E -e "s#$work#/home/ada/app#g; s#/var/cache/golaunch-test#/opt#g; s#$HOME/.pyenv/versions/[^/]*#/usr#g; s#\\b$(hostname)\\b#node1#g" \
		-e 's#/home/conda/[^ ]*_[0-9]+/[a-z]+#/src/pytorch#g; s#/[^ "]*/site-packages#/opt/site-packages#g'
}

keep() {
	local name=$1
	shift
	timeout 60 "$@" 2>err >/dev/null
	neutral <err >"$here/stderr/$name.txt"
}

each() {
	local name=$1 ways=$2
	shift 2
	for how in $ways; do keep "$name-$how" "$@" "$how"; done
}

case $1 in
native)
	g++ fail.cc -o fail && each libstdc++ 'throw nested lines int terminate pipe' ./fail
	g++ -nostdinc++ -isystem /usr/include/c++/v1 -nodefaultlibs fail.cc -o fail -lc++ -lc++abi -lgcc_s -lc &&
		each libc++ 'throw nested lines int terminate' ./fail
	gcc fail.c -o fail && each c 'assert free pipe' ./fail
	gcc -g -fsanitize=address fail.c -o fail && each asan 'overflow leak' ./fail
	gcc -g -fsanitize=undefined -fno-sanitize-recover fail.c -o fail && each ubsan signed ./fail
	gcc -g -fsanitize=thread fail.c -o fail && each tsan race ./fail
	gfortran -g -fcheck=bounds fail.f90 -o fail && each fortran 'bounds open stop memory segv' ./fail
	echo 'int solve(void) { return 0; }' | gcc -xc -shared - -o libsolver.so
	echo 'int solve(void); int main(void) { return solve(); }' | gcc -xc - -L. -lsolver -o fail
	keep loader-library ./fail
	gcc -xc -shared /dev/null -o libsolver.so
	LD_LIBRARY_PATH=. keep loader-symbol ./fail
	;;
languages)
	each python 'key chain group notes syntax bare progress ignored thread segv pipe wrapped recovered' python3 fail.py
	echo 'x = = 1' >typo.py && keep python-typo python3 typo.py
	RUST_BACKTRACE=0 && export RUST_BACKTRACE
	rustc fail.rs -o fail && each rust 'panic assert thread pipe eof' ./fail
	RUST_BACKTRACE=1 keep rust-backtrace ./fail panic
	javac Fail.java && each java 'cause thread reset' java Fail
	CGO_ENABLED=0 go build -o fail fail.go && each go 'index nil lines again deadlock reset' ./fail
	;;
torch)
	export MASTER_ADDR=127.0.0.1 MASTER_PORT=29617 WORLD_SIZE=2
	for how in gloo store; do
		RANK=1 TORCHELASTIC_ERROR_FILE=error.json timeout 200 "$2" fail.py $how 2>$how.1 &
		RANK=0 timeout 200 "$2" fail.py $how 2>$how.0
		wait
	done
	neutral <gloo.1 >"$here/stderr/torch-key.txt"
	neutral <gloo.0 >"$here/stderr/torch-gloo.txt"
	neutral <store.1 >"$here/stderr/torch-store.txt"
	neutral <error.json >"$here/torch-error.json"
	;;
cuda)
	cp "$here"/../../../test/gpu/testdata/{fail.cu,nccl.py} .
	nvcc -arch=native fail.cu -o fail && each cuda assert ./fail
	export MASTER_ADDR=127.0.0.1 MASTER_PORT=29617 WORLD_SIZE=2 TORCH_NCCL_ASYNC_ERROR_HANDLING=1
	for how in index leave hang; do
		MASTER_PORT=$((MASTER_PORT + 1))
		for rank in 0 1; do RANK=$rank timeout 100 "$2" nccl.py $how 2>$how.$rank & done
	done
	wait
	neutral <index.1 >"$here/stderr/nccl-assert.txt"
	neutral <leave.0 >"$here/stderr/nccl-peer.txt"
	neutral <hang.0 >"$here/stderr/nccl-timeout.txt"
	;;
mpi)
	flags=("-I$3/include" "-L$3/lib" "-Wl,-rpath,$3/lib" -lmpi)
	gcc mpi.c -o fail "${flags[@]}" && each "$2" 'early rank abort segv' ./fail
	g++ -DWITH_MPI fail.cc -o fail "${flags[@]}" && each "$2" throw ./fail
	keep "$2-python" python3 fail.py abort "$3/lib/libmpi.so"
	;;
barrier)
	"${@:3}" mpi.c -o fail && keep "$2-barrier" python3 barrier.py ./fail init
	;;
ucx)
	flags=("-I$2/include" "-L$2/lib" "-Wl,-rpath,$2/lib" -lmpi)
	gcc mpi.c -o fail "${flags[@]}"
	export UCX_HANDLE_ERRORS=bt UCX_ERROR_SIGNALS=SEGV,ABRT
	keep ucx-segv ./fail segv
	g++ -DWITH_MPI fail.cc -o fail "${flags[@]}" && keep ucx-throw ./fail throw
	;;
peer)
	gcc mpi.c -o fail "-I$3/include" "-L$3/lib" "-Wl,-rpath,$3/lib" -lmpi
	# The shell outlives its rank, or the launcher would end the survivor at once.
	# Open MPI prints through its launcher, whose own last words are cut off.
	# shellcheck disable=SC2016 # for the rank's shell to expand
	timeout 40 "${@:4}" -n 2 sh -c 'trap "" USR1; exec 3>&2 2>&-; timeout 12 sh -c "exec ./fail peer 2>&3"; sleep 4' 2>err >/dev/null
	sed '/^prterun has exited/,$d' err | neutral >"$here/stderr/$2-peer.txt"
	;;
esac
