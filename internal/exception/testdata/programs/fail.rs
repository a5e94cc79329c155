// Fails in the way that its argument names.
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

fn main() -> std::io::Result<()> {
    let (mut socket, _) = UnixStream::pair()?;
    match std::env::args().nth(1).unwrap().as_str() {
        "panic" => panic!("no shard {}", 3),
        "assert" => assert_eq!(1 + 1, 3),
        "thread" => std::thread::spawn(|| panic!("no shard")).join().unwrap(),
        "pipe" => socket.write_all(b"x").unwrap(),
        _ => socket.read_exact(&mut [0])?,
    }
    Ok(())
}
