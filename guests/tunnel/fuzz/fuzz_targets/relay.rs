//! Davit's end of a relay must end, without a panic, whatever the login node sends before it hangs up.

#![no_main]

use std::io::{ErrorKind, Write};
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use davit_tunnel::relay::{self, End};

static SERVER: LazyLock<TcpListener> = LazyLock::new(|| {
    let server = TcpListener::bind("127.0.0.1:0").expect("a port is free");
    server.set_nonblocking(true).expect("a listener need not block");
    server
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (near, mut far) = UnixStream::pair().expect("descriptors are not leaked");
    far.write_all(input).and_then(|()| far.shutdown(Shutdown::Write)).expect("the input fits the socket");
    let outcome = relay::run(near, End::Dialling(SERVER.local_addr().expect("it is bound")));
    assert!(outcome.is_ok() || outcome.is_err_and(|error| error.kind() == ErrorKind::InvalidData));
    while SERVER.accept().is_ok() {}
});
