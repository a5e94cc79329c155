// Fails in the way that its argument names.
import java.net.*;

public class Fail {
  public static void main(String[] args) throws Exception {
    if (args[0].equals("cause"))
      throw new IllegalStateException("bad config\nsee the log", new NumberFormatException("ten"));
    if (args[0].equals("thread")) {
      Runtime.getRuntime().addShutdownHook(new Thread(() -> { throw new Error("hook"); }));
      throw new UnsupportedOperationException();
    }
    var server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
    var socket = new Socket(server.getInetAddress(), server.getLocalPort());
    var peer = server.accept();
    peer.setSoLinger(true, 0);
    peer.close();
    try {
      socket.getInputStream().read();
    } catch (SocketException e) {
      throw new RuntimeException("step failed", e);
    }
  }
}
