//! A SQLite statement that takes rows without copying them. rusqlite would have SQLite allocate a
//! copy of every text, which makes a load of mixed rows take a fifth longer.

use std::ffi::{CStr, c_int};
use std::ptr;

use rusqlite::{Connection, ffi};

use crate::data::batch::PackedRow;
use crate::data::cell::{Cell, TimeRoom};
use crate::data::packed::PackedCells;

pub struct Bound<'c> {
    connection: &'c Connection,
    statement: *mut ffi::sqlite3_stmt,
    /// Room to spell a date or a time, for each parameter.
    dates: Vec<TimeRoom>,
}

impl<'c> Bound<'c> {
    pub fn prepare(connection: &'c Connection, sql: &str) -> rusqlite::Result<Self> {
        let mut bound = Self { connection, statement: ptr::null_mut(), dates: Vec::new() };
        let (text, length) = (sql.as_ptr().cast(), sql.len() as c_int);
        // SAFETY: the connection is open, and `sql` has that many bytes.
        let code = unsafe {
            ffi::sqlite3_prepare_v2(connection.handle(), text, length, &mut bound.statement, ptr::null_mut())
        };
        bound.check(code, ffi::SQLITE_OK)?;
        // SAFETY: the statement was just prepared.
        bound.dates = vec![TimeRoom::default(); unsafe { ffi::sqlite3_bind_parameter_count(bound.statement) } as usize];
        Ok(bound)
    }

    /// Runs with a parameter for each cell, and returns how many rows it changed.
    pub fn execute<'r>(&mut self, rows: impl Iterator<Item = PackedRow<'r>>) -> rusqlite::Result<u64> {
        let statement = self.statement;
        let mut parameters = (1..).zip(&mut self.dates);
        let mut failure = ffi::SQLITE_OK;
        for row in rows {
            let mut cells = row.cells();
            while !cells.0.is_empty() {
                let (parameter, date) = parameters.next().expect("a parameter for each cell");
                // SAFETY: the rows and `dates` stay as they are until the step below is over, and
                // no later step runs before each parameter is bound again.
                match unsafe { bind_next(statement, parameter, &mut cells, date) } {
                    ffi::SQLITE_OK => {}
                    code => failure = code,
                }
            }
        }
        assert!(parameters.next().is_none(), "a cell for each parameter");
        self.check(failure, ffi::SQLITE_OK)?;
        // SAFETY: as above.
        let done = self.check(unsafe { ffi::sqlite3_step(statement) }, ffi::SQLITE_DONE);
        // SAFETY: the statement lives until `drop`.
        unsafe { ffi::sqlite3_reset(statement) };
        done.map(|()| self.connection.changes())
    }

    fn check(&self, code: c_int, expected: c_int) -> rusqlite::Result<()> {
        if code == expected {
            return Ok(());
        }
        // SAFETY: SQLite always has a message, which lasts until the next call on the connection.
        let message = unsafe { CStr::from_ptr(ffi::sqlite3_errmsg(self.connection.handle())) };
        Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), Some(message.to_string_lossy().into_owned())))
    }
}

impl Drop for Bound<'_> {
    fn drop(&mut self) {
        // SAFETY: the statement is null, which is allowed, or live and never used again.
        unsafe { ffi::sqlite3_finalize(self.statement) };
    }
}

/// # Safety
///
/// `statement` must be live. Whenever it steps with this binding, the cell's text and `date` must be too.
#[inline(always)]
unsafe fn bind_next(
    statement: *mut ffi::sqlite3_stmt,
    parameter: c_int,
    cells: &mut PackedCells<'_>,
    date: &mut TimeRoom,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        let text = |text: &[u8], lifetime| {
            ffi::sqlite3_bind_text(statement, parameter, text.as_ptr().cast(), text.len() as c_int, lifetime)
        };
        if let Some(bytes) = cells.next_text_bytes() {
            return text(bytes, ffi::SQLITE_STATIC());
        }
        let cell = cells.next().expect("a whole cell");
        match cell {
            Cell::Null => ffi::sqlite3_bind_null(statement, parameter),
            Cell::Integer(number) => ffi::sqlite3_bind_int64(statement, parameter, number),
            Cell::Float(number) => ffi::sqlite3_bind_double(statement, parameter, number),
            Cell::Boolean(truth) => ffi::sqlite3_bind_int64(statement, parameter, truth.into()),
            Cell::Text(value) | Cell::Decimal(value) | Cell::Untyped(value) => {
                text(value.as_bytes(), ffi::SQLITE_STATIC())
            }
            Cell::Bytes(bytes) => ffi::sqlite3_bind_blob(
                statement,
                parameter,
                bytes.as_ptr().cast(),
                bytes.len() as c_int,
                ffi::SQLITE_STATIC(),
            ),
            Cell::Date(_) | Cell::Timestamp(_) | Cell::Instant(_) => match cell.spell_time(date) {
                Some(spelled) => text(spelled.as_bytes(), ffi::SQLITE_STATIC()),
                None => text(cell.to_string().as_bytes(), ffi::SQLITE_TRANSIENT()),
            },
        }
    }
}
