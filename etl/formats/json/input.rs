//! Feeds the scanner from a stream, and knows the line that it has reached.

use std::io::Read;

use super::scan::{Fault, Scanned, Scanner};
use crate::base::StepError;
use crate::formats::error::{Result, quote, unreadable};
use crate::formats::text::{NOT_TEXT, Window};

pub struct JsonInput {
    pub name: String,
    pub window: Window<Box<dyn Read>>,
    /// The line ends before the window.
    lines: usize,
}

impl JsonInput {
    pub fn new(name: &str, text: Box<dyn Read>) -> Self {
        Self { name: name.to_owned(), window: Window::new(text), lines: 0 }
    }

    /// Runs `scan` on enough bytes for it to finish, and returns how many it took. None is used up.
    #[inline]
    pub fn look<T>(&mut self, mut scan: impl FnMut(&mut Scanner) -> Scanned<T>) -> Result<Scanned<(T, usize)>> {
        loop {
            let mut scanner = Scanner { bytes: self.window.rest(), at: 0 };
            match scan(&mut scanner) {
                Err(Fault::Short) if !self.window.at_end => {}
                scanned => return Ok(scanned.map(|found| (found, scanner.at))),
            }
            if !self.widen()? {
                return Ok(Err(Fault::TooLong));
            }
        }
    }

    /// Like `look`, but uses up the bytes, and fails the load on any fault.
    #[inline]
    pub fn take<T>(&mut self, scan: impl FnMut(&mut Scanner) -> Scanned<T>) -> Result<T> {
        let (found, used) = self.look(scan)?.map_err(|fault| self.error(fault))?;
        self.window.start += used;
        Ok(found)
    }

    /// Uses up spaces, and returns the byte after them, if any.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let mut scanner = Scanner { bytes: self.window.rest(), at: 0 };
            let next = scanner.peek().ok();
            self.window.start += scanner.at;
            if next.is_some() || self.window.at_end {
                return Ok(next);
            }
            self.widen()?;
        }
    }

    fn widen(&mut self) -> Result<bool> {
        self.lines = self.line_at(self.window.start) - 1;
        self.window.widen().map_err(|error| unreadable(&self.name, error))
    }

    pub fn line_at(&self, offset: usize) -> usize {
        self.lines + 1 + memchr::memchr_iter(b'\n', &self.window.buffer[..offset]).count()
    }

    /// The start of what is not used up, for a message.
    pub fn excerpt(&self, offset: usize) -> String {
        let rest = &self.window.rest()[offset..];
        quote(String::from_utf8_lossy(&rest[..rest.len().min(1000)]).trim())
    }

    pub fn error(&self, fault: Fault) -> StepError {
        let (offset, near) = match fault {
            _ if self.window.at_end && self.window.rest().last() == Some(&0xff) => {
                return StepError::Abort(format!(
                    "{} line {}: {NOT_TEXT}",
                    self.name,
                    self.line_at(self.window.buffer.len())
                ));
            }
            Fault::Expected(_, offset) => (offset, format!(" at {}", self.excerpt(offset))),
            _ => (0, String::new()),
        };
        StepError::Abort(format!("{} line {}: {fault}{near}", self.name, self.line_at(self.window.start + offset)))
    }
}
