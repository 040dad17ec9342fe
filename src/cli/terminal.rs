//! Everything that is printed. Results go to stdout; progress and messages go to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::error::{self, Error, ErrorKind, ErrorObject, Result};
use crate::reporter::{Level, Progress, Reporter, Silent};
use crate::util::text;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

pub struct Terminal {
    verbosity: Verbosity,
    /// Whether stdout is for one JSON value, and nothing else.
    is_json: bool,
    has_printed: AtomicBool,
    bars: OnceLock<MultiProgress>,
}

impl Terminal {
    pub fn new(verbosity: Verbosity, is_json: bool) -> Self {
        Self { verbosity, is_json, has_printed: AtomicBool::new(false), bars: OnceLock::new() }
    }

    pub fn is_verbose(&self) -> bool {
        self.verbosity == Verbosity::Verbose
    }

    /// Prints a command's result: as JSON if that was asked for, and otherwise as `text` describes it.
    pub fn result<T: Display>(&self, outcome: &impl Serialize, text: impl FnOnce() -> T) -> Result<()> {
        if self.is_json { self.json(outcome) } else { self.print(text()) }
    }

    /// Prints part of a result as text. With `--json` it prints nothing.
    pub fn text(&self, text: impl Display) -> Result<()> {
        if self.is_json { Ok(()) } else { self.print(text) }
    }

    /// Like [`Self::text`], for lines that `--quiet` hides.
    pub fn info(&self, text: impl Display) -> Result<()> {
        if self.verbosity == Verbosity::Quiet { Ok(()) } else { self.text(text) }
    }

    /// Prints the result of a command that prints its text in parts. Without `--json` it prints nothing.
    pub fn json(&self, value: &impl Serialize) -> Result<()> {
        if !self.is_json {
            return Ok(());
        }
        let json = serde_json::to_string_pretty(value)
            .map_err(|error| Error::new(ErrorKind::Io, format!("can't write JSON: {error}")).caused_by(error))?;
        self.print(json)
    }

    /// Prints to stdout in every mode. A reader that has gone away, as with `| head`, doesn't stop the work.
    pub fn print(&self, text: impl Display) -> Result<()> {
        // An interrupt is reported from another thread, and whichever value comes second is dropped.
        if self.has_printed.swap(true, Ordering::Relaxed) && self.is_json {
            return Ok(());
        }
        match writeln!(io::stdout().lock(), "{text}") {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::new(ErrorKind::Io, format!("can't write the output: {error}")).caused_by(error))
            }
            _ => Ok(()),
        }
    }

    pub fn reporter(&self) -> &dyn Reporter {
        self
    }

    pub fn error(&self, error: &Error) {
        self.stderr(format_args!("{} {error}", style("error:").for_stderr().red().bold()));
        for cause in error::chain(error).skip(1) {
            self.message(Level::Detail, &format_args!("  caused by: {cause}"));
        }
        for hint in &error.hints {
            self.stderr(format_args!("  {} {hint}", style("hint:").for_stderr().cyan()));
        }
        self.error_object(error);
    }

    /// With `--json`, a failure that comes before the result takes its place on stdout.
    pub fn error_object(&self, error: &Error) {
        let mut error = error.clone();
        error.message = text::hide_logins(error.message);
        error.hints = error.hints.into_iter().map(text::hide_logins).collect();
        // The error is already on stderr, which is all that can be done if stdout is broken.
        let _ = self.json(&ErrorObject { error });
    }

    pub fn stderr(&self, text: impl Display) {
        let line = text::hide_logins(format!("{text}\n"));
        let write = || drop(io::stderr().write_all(line.as_bytes()));
        match self.bars.get() {
            Some(bars) => bars.suspend(write),
            None => write(),
        }
    }
}

impl Reporter for Terminal {
    fn message(&self, level: Level, text: &dyn Display) {
        match level {
            Level::Detail if self.verbosity == Verbosity::Verbose => self.stderr(style(text).for_stderr().dim()),
            Level::Note if self.verbosity != Verbosity::Quiet => self.stderr(text),
            Level::Warning => self.stderr(format_args!("{} {text}", style("warning:").for_stderr().yellow().bold())),
            Level::Detail | Level::Note => {}
        }
    }

    fn progress(&self, label: &str, bytes: u64, announcement: &dyn Display) -> Arc<dyn Progress> {
        let bars = self.bars.get_or_init(MultiProgress::new);
        if self.verbosity == Verbosity::Quiet || !io::stderr().is_terminal() || bars.is_hidden() {
            self.message(Level::Note, announcement);
            return Arc::new(Silent);
        }
        let (_rows, columns) = console::Term::stderr().size();
        let template = match columns {
            0..70 => "  {msg:9} {wide_bar:.green/dim} {percent:>3}%",
            _ => "  {msg:9} {wide_bar:.green/dim} {bytes:>10}/{total_bytes:<10} {bytes_per_sec:>12} {eta:>3}",
        };
        let style = ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ");
        let bar = ProgressBar::new(bytes).with_style(style).with_message(label.to_owned());
        Arc::new(bars.add(bar.with_finish(ProgressFinish::AndClear)))
    }

    fn interrupted(&self, error: &Error) {
        if let Some(bars) = self.bars.get() {
            let _ = bars.clear();
            bars.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        }
        self.error(error);
    }
}

impl Progress for ProgressBar {
    fn advance(&self, bytes: u64) {
        self.inc(bytes);
    }

    fn restart_at(&self, bytes: u64) {
        self.set_position(bytes);
        self.reset_eta();
    }

    fn finish(&self) {
        self.finish_and_clear();
    }
}
