"""Runs a command as rank 0 of 2, under a PMI server that hangs up at the barrier."""
import os, socket, subprocess, sys

ours, its = socket.socketpair()
env = dict(os.environ, PMI_FD=str(its.fileno()), PMI_RANK="0", PMI_SIZE="2", MPIR_CVAR_PMI_VERSION="1")
rank = subprocess.Popen(sys.argv[1:], env=env, pass_fds=[its.fileno()])
its.close()
replies = {
    "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum appnum=0",
    "get_my_kvsname": "my_kvsname kvsname=job",
    "get": "get_result rc=1 msg=none",
    "put": "put_result rc=0",
}
for line in ours.makefile():
    reply = replies.get(line.split()[0].removeprefix("cmd="))
    if "PMI_process_mapping" in line:
        reply = "get_result rc=0 value=(vector,(0,2,1))"
    if not reply:
        break
    ours.sendall(f"cmd={reply}\n".encode())
ours.shutdown(socket.SHUT_WR)
rank.wait()
