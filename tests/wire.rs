//! A bare protocol client, for the sequences of messages that drivers hide.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub const SYNC: &[u8] = b"S\0\0\0\x04";

pub fn message(kind: &str, body: &[u8]) -> Vec<u8> {
    [kind.as_bytes(), &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub fn query(sql: &str) -> Vec<u8> {
    message("Q", format!("{sql}\0").as_bytes())
}

pub fn parse(name: &str, sql: &str) -> Vec<u8> {
    message("P", format!("{name}\0{sql}\0\0\0").as_bytes())
}

pub fn bind(statement: &str) -> Vec<u8> {
    message("B", format!("\0{statement}\0\0\0\0\0\0\0").as_bytes())
}

pub fn execute(most_rows: i32) -> Vec<u8> {
    message("E", &[&[0], &most_rows.to_be_bytes()[..]].concat())
}

pub fn run(sql: &str) -> Vec<u8> {
    [parse("", sql), bind(""), execute(0)].concat()
}

pub fn startup(parameters: &str) -> Vec<u8> {
    message("", &[&[0, 3, 0, 0], parameters.as_bytes(), &[0]].concat())
}

pub struct Wire<S = TcpStream> {
    stream: BufReader<S>,
    /// The replies of the last exchange.
    pub replies: Vec<(char, Vec<u8>)>,
    key: Vec<u8>,
}

impl Wire {
    pub fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.set_nodelay(true).unwrap();
        Self::over(stream)
    }

    pub fn connect(address: &str) -> Self {
        let mut wire = Self::open(address);
        assert_eq!(wire.exchange(&startup("user\0millrace\0")), "RKZ");
        wire.key = wire.bodies('K').remove(0);
        wire
    }

    /// Returns once the server has taken the request.
    pub fn cancel(&self) {
        let mut other = Self::open(&self.stream.get_ref().peer_addr().unwrap().to_string());
        assert_eq!(other.exchange(&message("", &[&80_877_102u32.to_be_bytes(), &self.key[..]].concat())), "");
    }
}

impl<S: Read + Write> Wire<S> {
    pub fn over(stream: S) -> Self {
        Self { stream: BufReader::new(stream), replies: Vec::new(), key: Vec::new() }
    }

    pub fn send(&mut self, data: &[u8]) {
        self.stream.get_mut().write_all(data).and_then(|()| self.stream.get_mut().flush()).unwrap();
    }

    /// The kinds of the replies up to `last` or the end of the stream, without ParameterStatus. An error or a notice
    /// shows with its SQLSTATE.
    pub fn until(&mut self, last: char) -> String {
        let (mut kinds, mut head) = (String::new(), [0; 5]);
        self.replies.clear();
        while self.replies.last().is_none_or(|(kind, _)| *kind != last) && self.stream.read_exact(&mut head).is_ok() {
            let (kind, mut body) =
                (char::from(head[0]), vec![0; u32::from_be_bytes(head[1..].try_into().unwrap()) as usize - 4]);
            self.stream.read_exact(&mut body).unwrap();
            match kind {
                'E' | 'N' => kinds += &format!("{kind}({})", field(&body, 'C')),
                'S' => {}
                _ => kinds.push(kind),
            }
            self.replies.push((kind, body));
        }
        kinds
    }

    pub fn exchange(&mut self, data: &[u8]) -> String {
        self.send(data);
        self.until('Z')
    }

    pub fn sql(&mut self, sql: &str) -> String {
        self.exchange(&query(sql))
    }

    pub fn bodies(&self, kind: char) -> Vec<Vec<u8>> {
        self.replies.iter().filter(|reply| reply.0 == kind).map(|reply| reply.1.clone()).collect()
    }

    pub fn error(&self, code: char) -> String {
        field(&self.bodies('E')[0], code)
    }

    /// The text of a query's rows, which have one column.
    pub fn values(&mut self, sql: &str) -> String {
        let kinds = self.sql(sql);
        assert!(!kinds.contains('E'), "{sql}: {}", self.error('M'));
        self.bodies('D').iter().map(|row| String::from_utf8_lossy(&row[6..])).collect::<Vec<_>>().join(" ")
    }

    pub fn copy_in(&mut self, sql: &str, data: &[u8]) -> String {
        self.send(&query(sql));
        assert_eq!(self.until('G'), "G");
        data.chunks(1 << 20).for_each(|piece| self.send(&message("d", piece)));
        self.exchange(&message("c", b""))
    }

    pub fn copy_out(&mut self, sql: &str) -> Vec<u8> {
        assert!(self.sql(sql).ends_with("cCZ"), "{sql}");
        self.bodies('d').concat()
    }
}

fn field(body: &[u8], code: char) -> String {
    String::from_utf8_lossy(body).split('\0').find_map(|field| field.strip_prefix(code)).unwrap_or_default().to_owned()
}
