// Fails in the way that its argument names.
#include <cerrno>
#include <csignal>
#include <exception>
#include <stdexcept>
#include <string>
#include <sys/socket.h>
#include <system_error>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

namespace app {
template <class T> struct BadPlan : std::runtime_error {
  using std::runtime_error::runtime_error;
};
}

int main(int argc, char **argv) {
#ifdef WITH_MPI
  MPI_Init(&argc, &argv);
#endif
  std::string how = argv[1];
  if (how == "throw") throw std::runtime_error("engine plan is for another device");
  if (how == "lines") throw std::invalid_argument("bad shape:\n  want 3x4\n\ngot 4x3");
  if (how == "nested") {
    try {
      throw 42;
    } catch (...) {
      std::throw_with_nested(app::BadPlan<float>("engine plan is for another device"));
    }
  }
  if (how == "int") throw 42;
  if (how == "pipe") {
    int fd[2];
    signal(SIGPIPE, SIG_IGN);
    socketpair(AF_UNIX, SOCK_STREAM, 0, fd);
    close(fd[1]);
    if (write(fd[0], "x", 1) < 0) throw std::system_error(errno, std::generic_category(), "send");
  }
  std::terminate();
}
