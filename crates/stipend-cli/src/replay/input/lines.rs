//! Splits a stream into lines, in bounded memory.

use std::io::{self, BufRead};

/// Several times the largest request head that common servers accept.
pub const MAX_LINE: usize = 256 << 10;

pub enum Line<'a> {
    Whole(&'a [u8]),
    /// The last one, with no line end.
    Unended(&'a [u8]),
    Overlong,
}

pub struct Lines<R> {
    reader: R,
    /// The start of a line that the reader's buffer did not hold whole.
    pending: Vec<u8>,
    follows_return: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, pending: Vec::new(), follows_return: false }
    }

    /// Gives the next line, which ends at LF, CRLF or CR, to `read`. `None` at the end.
    #[inline]
    pub fn next<T>(&mut self, read: impl FnOnce(Line<'_>) -> T) -> io::Result<Option<T>> {
        self.pending.clear();
        let mut length = 0;
        loop {
            let buffer = match self.reader.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                filled => filled?,
            };
            if std::mem::take(&mut self.follows_return) && buffer.starts_with(b"\n") {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let piece = &buffer[..end.unwrap_or(buffer.len())];
            let is_in_one_piece = length == 0 && end.is_some();
            length += piece.len();
            if length <= MAX_LINE && !is_in_one_piece {
                self.pending.extend_from_slice(piece);
            }
            let line = match end {
                None if !buffer.is_empty() => {
                    let used = buffer.len();
                    self.reader.consume(used);
                    continue;
                }
                None if length == 0 => return Ok(None),
                _ if length > MAX_LINE => Line::Overlong,
                None => Line::Unended(&self.pending),
                Some(_) => Line::Whole(if is_in_one_piece { piece } else { &self.pending }),
            };
            let result = read(line);
            self.follows_return = end.is_some_and(|end| buffer[end] == b'\r');
            self.reader.consume(end.map_or(0, |end| end + 1));
            return Ok(Some(result));
        }
    }
}

/// Drops blanks, a byte-order mark, and the zeros that `copytruncate` leaves at a file's start.
#[inline]
pub fn trim(line: &[u8]) -> &[u8] {
    let line = &line[line.iter().take_while(|&&byte| byte == 0).count()..];
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_wherever_the_buffer_ends() {
        let text = format!("a\r\n\nbc\r{}\nd\r\nlast", "x".repeat(MAX_LINE + 1));
        for capacity in [1, 2, 3, 7, 4096, 2 * MAX_LINE] {
            let mut lines = Lines::new(io::BufReader::with_capacity(capacity, text.as_bytes()));
            let describe = |line: Line<'_>| match line {
                Line::Whole(line) => line.escape_ascii().to_string(),
                Line::Unended(line) => format!("{}…", line.escape_ascii()),
                Line::Overlong => "overlong".to_owned(),
            };
            let found: Vec<_> = std::iter::from_fn(|| lines.next(describe).unwrap()).collect();
            assert_eq!(found, ["a", "", "bc", "overlong", "d", "last…"], "{capacity}");
        }
    }
}
