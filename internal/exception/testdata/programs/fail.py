"""Fails in the way that its argument names."""
import atexit, ctypes, faulthandler, os, socket, sys, threading, time, traceback


def key():
    return {}["lr"]


def chain():
    try:
        try:
            key()
        except KeyError as e:
            raise ValueError("bad config") from e
    except ValueError:
        raise RuntimeError("cannot start")


def group():
    try:
        chain()
    except RuntimeError as e:
        raise ExceptionGroup("loaders failed", [e, OSError("no disk")]) from None


def notes():
    e = ValueError("bad shape:\n  want 3x4\n\ngot 4x3")
    e.add_note("while loading layer 2")
    raise e


def syntax():
    compile("x = = 1", "config.py", "exec")


def bare():
    raise KeyboardInterrupt


def progress():
    sys.stderr.write(" 40%|####      | 4/10 [00:01<00:02, 3.1it/s]")
    key()


def ignored():
    class Loader:
        def __del__(self):
            raise OSError("already closed")

    global loader
    loader = Loader()
    atexit.register(int, "x")
    key()


def thread():
    threading.Thread(target=lambda: (threading.main_thread().join(), 1 / 0)).start()
    key()


def segv():
    faulthandler.enable()
    ctypes.string_at(0)


def pipe():
    a, b = socket.socketpair()
    b.close()
    a.send(b"x")


def wrapped():
    try:
        pipe()
    except OSError as e:
        raise RuntimeError("step failed") from e


def recovered():
    try:
        pipe()
    except OSError:
        traceback.print_exc()
    key()


def abort():
    mpi = ctypes.CDLL(sys.argv[2], ctypes.RTLD_GLOBAL)
    mpi.MPI_Init(None, None)
    try:
        world = ctypes.byref(ctypes.c_int.in_dll(mpi, "ompi_mpi_comm_world"))
    except ValueError:
        world = 0x44000000
    atexit.register(mpi.MPI_Abort, world, 1)
    key()


def gloo():
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.barrier()
    if dist.get_rank() == 1:
        from torch.distributed.elastic.multiprocessing.errors import record
        record(key)()
    dist.all_reduce(torch.ones(1))


def store():
    import torch.distributed as dist
    first = os.environ["RANK"] == "0"
    s = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), 2, first)
    if first:
        time.sleep(2)
        os._exit(1)
    s.get("never")


globals()[sys.argv[1]]()
