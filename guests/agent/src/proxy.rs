//! Connecting through an HTTP proxy.

use std::io::{Read, Write};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;

const LONGEST_ANSWER: usize = 8 << 10;

pub struct Proxy {
    /// `HOST:PORT`.
    pub address: String,
    /// A whole header line, or nothing.
    authorization: String,
}

impl FromStr for Proxy {
    type Err = Error;

    /// The URL may hold a password, so no error quotes it.
    fn from_str(url: &str) -> Result<Self> {
        let form = "the proxy must be written as http://[USER:PASSWORD@]HOST:PORT";
        let rest = url.strip_prefix("http://").context(form)?.trim_end_matches('/');
        let (account, address) = rest.rsplit_once('@').map_or((None, rest), |(account, rest)| (Some(account), rest));
        ensure!(address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()), form);
        let header = |account| {
            let encoded = STANDARD.encode(percent_decode_str(account).collect::<Vec<_>>());
            format!("Proxy-Authorization: Basic {encoded}\r\n")
        };
        Ok(Self { address: address.into(), authorization: account.map(header).unwrap_or_default() })
    }
}

impl Proxy {
    /// Turns a connection to the proxy into one to `server`.
    pub fn connect(&self, socket: &mut (impl Read + Write), server: &str) -> Result<()> {
        let request = format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n{}\r\n", self.authorization);
        socket.write_all(request.as_bytes())?;
        // A TLS server speaks second, so nothing follows the answer.
        let (mut answer, mut length) = ([0; LONGEST_ANSWER], 0);
        loop {
            let read = socket.read(&mut answer[length..])?;
            ensure!(read > 0, "the proxy's answer was cut short or too long");
            length += read;
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut response = httparse::Response::new(&mut headers);
            if response.parse(&answer[..length]).context("the proxy's answer is not HTTP")?.is_complete() {
                match response.code.unwrap_or_default() {
                    200..300 => return Ok(()),
                    407 => bail!("the proxy answered 407; give it a user and a password that it accepts"),
                    status => bail!("the proxy answered {status}; it must allow CONNECT to {server}"),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn exchange(url: &str, answer: &str) -> (String, Result<()>) {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        far.write_all(answer.as_bytes()).unwrap();
        far.shutdown(Shutdown::Write).unwrap();
        let outcome = url.parse::<Proxy>().unwrap().connect(&mut near, "davit:443");
        drop(near);
        (std::io::read_to_string(far).unwrap(), outcome)
    }

    #[test]
    fn the_account_is_sent_and_a_refusal_is_explained() {
        let (request, outcome) = exchange("http://ann:p%40ss@proxy:3128/", "HTTP/1.0 200 OK\r\n\r\n");
        assert!(request.starts_with("CONNECT davit:443 ") && request.ends_with("Basic YW5uOnBAc3M=\r\n\r\n"));
        assert!(outcome.is_ok());
        for (answer, cause) in [("HTTP/1.1 403 No\r\n\r\n", "allow CONNECT"), ("HTTP/1.1 2", "cut short")] {
            assert!(exchange("http://proxy:3128", answer).1.unwrap_err().to_string().contains(cause));
        }
    }

    #[test]
    fn a_bad_url_is_not_quoted() {
        for url in ["https://ann:secret@proxy:1", "http://ann:secret@proxy", "http://ann:secret"] {
            assert!(!url.parse::<Proxy>().err().unwrap().to_string().contains("secret"));
        }
    }
}
