//! Downloading one file over several connections, and handing its bytes on in order.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use reqwest::blocking::Response;
use reqwest::{StatusCode, header};

use super::Address;
use super::http::{Failure, Http, Retries, body_failure, text_header};
use crate::error::{Error, ErrorKind, Result};
use crate::reporter::Progress;
use crate::util::pipe::Chunk;
use crate::util::threads;

/// Each connection holds up to one range in memory. A smaller one would leave it idle for more of each round trip.
const RANGE_BYTES: u64 = 1536 << 10;

#[derive(Clone)]
pub struct Download {
    pub http: Arc<Http>,
    pub address: Address,
    pub size: u64,
    pub progress: Arc<dyn Progress>,
    /// Counts bytes over all connections, so that one which fails can tell whether the others are working.
    pub received: Arc<AtomicU64>,
}

/// A response, and which of the file's bytes are in it.
struct RangeResponse {
    response: Response,
    range: Range<u64>,
    /// The address after any redirects. Later ranges are requested from it directly.
    final_address: Address,
}

/// Bytes for a worker to fetch, and the channel for them. If that closes before all are sent, with no error, the worker
/// has given up because the server ignored the range.
struct Job {
    span: Range<u64>,
    opened: Option<RangeResponse>,
    chunks: mpsc::Sender<Result<Chunk>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// One of several parallel readers. It gives up its range if the server ignores the `Range` header.
    Worker,
    /// The only reader. If the server ignores the `Range` header, it discards the bytes before its range.
    Alone,
}

impl Download {
    /// Passes the file from `start` on to `sink`. At most `connections` ranges are in memory.
    pub fn run(&self, start: u64, connections: usize, sink: &mut dyn FnMut(Chunk) -> Result<()>) -> Result<()> {
        let mut spans = (start..self.size)
            .step_by(RANGE_BYTES as usize)
            .map(|from| from..self.size.min(from.saturating_add(RANGE_BYTES)))
            .peekable();
        let Some(first_span) = spans.peek() else { return Ok(()) };
        let first = self.http.with_retries(|| self.open(&self.address, first_span))?;
        let final_address = first.final_address.clone();
        if first.range.end == self.size || threads::are_scarce() {
            // The file is small, the server ignores ranges, or there is no room for workers.
            return self.read_span(start..self.size, Some(first), &final_address, Role::Alone, sink);
        }

        // A worker reads its whole range into its channel without waiting for us, since a server may drop a response that
        // isn't being read. It gets the next range only once we have consumed that one, which bounds the memory.
        let mut first = Some(first);
        let mut queue = std::collections::VecDeque::new();
        let mut assign = |worker: mpsc::Sender<Job>| {
            let (chunks, arriving) = mpsc::channel();
            let span = spans.next()?;
            worker.send(Job { span: span.clone(), opened: first.take(), chunks }).ok()?;
            Some((worker, arriving, span))
        };
        for _ in 0..connections {
            let Some(assigned) = assign(self.spawn_worker(final_address.clone())?) else { break };
            queue.push_back(assigned);
        }
        while let Some((worker, arriving, mut span)) = queue.pop_front() {
            for chunk in arriving {
                let chunk = chunk?;
                span.start += chunk.len() as u64;
                sink(chunk)?;
            }
            if !span.is_empty() {
                // The server has stopped honouring ranges, and each one would now cost all the bytes before it.
                // Closing the workers' channels stops them, and one connection reads the rest.
                drop(queue);
                self.progress.restart_at(span.start);
                return self.read_span(span.start..self.size, None, &final_address, Role::Alone, sink);
            }
            queue.extend(assign(worker));
        }
        Ok(())
    }

    /// Not joined: after an error, nobody should wait for a worker that is stuck in a read.
    fn spawn_worker(&self, final_address: Address) -> Result<mpsc::Sender<Job>> {
        let (worker, jobs) = mpsc::channel::<Job>();
        let download = self.clone();
        threads::spawn(move || {
            for Job { span, opened, chunks } in jobs {
                let mut send = |chunk| {
                    chunks.send(Ok(chunk)).map_err(|_| Error::new(ErrorKind::Interrupted, "the download was cancelled"))
                };
                if let Err(error) = download.read_span(span, opened, &final_address, Role::Worker, &mut send) {
                    let _ = chunks.send(Err(error));
                }
            }
        })?;
        Ok(worker)
    }

    /// Retries after an interruption, asking only for the bytes that are still missing.
    fn read_span(
        &self,
        mut span: Range<u64>,
        mut opened: Option<RangeResponse>,
        final_address: &Address,
        role: Role,
        sink: &mut dyn FnMut(Chunk) -> Result<()>,
    ) -> Result<()> {
        let mut retries = Retries::default();
        // The server has already answered once, so a failure to connect now deserves more retries than a wrong address.
        retries.progressed();
        let mut last_received = self.received.load(Ordering::Relaxed);
        while !span.is_empty() {
            let before = span.start;
            let response =
                opened.take().map_or_else(|| self.open(final_address, &span), Ok).or_else(|failure| match failure {
                    // A signed address may have expired.
                    Failure::Permanent(_) | Failure::Unauthorized(..) | Failure::NotFound(_)
                        if final_address.url() != self.address.url() =>
                    {
                        self.open(&self.address, &span)
                    }
                    other => Err(other),
                });
            if role == Role::Worker && response.as_ref().is_ok_and(|opened| opened.range.start < span.start) {
                // The server ignored the range. `run` sees that the span is unfinished, and takes over.
                return Ok(());
            }
            let outcome = response.and_then(|opened| self.read_body(opened, &mut span, sink));
            if span.start > before {
                retries.progressed();
            } else {
                let received = self.received.load(Ordering::Relaxed);
                if received != last_received {
                    // A server that limits connections refuses this one only until the others are done.
                    retries.others_progressed();
                }
                last_received = received;
            }
            if let Err(failure) = outcome {
                retries.back_off(failure, self.http.reporter())?;
            }
        }
        Ok(())
    }

    fn open(&self, address: &Address, span: &Range<u64>) -> Result<RangeResponse, Failure> {
        let (response, final_address) =
            self.http.get(address, (header::RANGE, &format!("bytes={}-{}", span.start, span.end - 1)))?;
        let (range, size) = if response.status() == StatusCode::PARTIAL_CONTENT {
            let stated = content_range(&response).filter(|(range, _)| range.contains(&span.start));
            stated.ok_or_else(|| {
                Failure::Transient(Error::new(
                    ErrorKind::Network,
                    format!("{final_address} sent a different byte range than was requested"),
                ))
            })?
        } else {
            (0..self.size, response.content_length())
        };
        let is_html = text_header(&response, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html"));
        match size {
            Some(size) if size == self.size => {}
            _ if is_html => return Err(html_page_error(&final_address).into()),
            Some(size) => return Err(wrong_size(&final_address, size, self.size).into()),
            None => {}
        }
        Ok(RangeResponse { response, range, final_address })
    }

    fn read_body(
        &self,
        opened: RangeResponse,
        span: &mut Range<u64>,
        sink: &mut dyn FnMut(Chunk) -> Result<()>,
    ) -> Result<(), Failure> {
        let RangeResponse { mut response, range, final_address } = opened;
        let broken =
            |cause: io::Error| body_failure(format_args!("the download from {final_address} was interrupted"), cause);
        let ended_early = || broken(io::Error::new(io::ErrorKind::UnexpectedEof, "it ended early"));
        let unwanted = span.start - range.start;
        if io::copy(&mut response.by_ref().take(unwanted), &mut io::sink()).map_err(broken)? < unwanted {
            return Err(ended_early());
        }
        let end = span.end.min(range.end);
        while span.start < end {
            let (chunk, outcome) = Chunk::fill(&mut response.by_ref().take(end - span.start));
            if span.start == 0 && chunk.trim_ascii_start().starts_with(b"<") {
                return Err(html_page_error(&final_address).into());
            }
            let length = chunk.len() as u64;
            span.start += length;
            self.received.fetch_add(length, Ordering::Relaxed);
            self.progress.advance(length);
            sink(chunk)?;
            outcome.map_err(broken)?;
            if length == 0 {
                return Err(ended_early());
            }
        }
        if end == range.end {
            // Seeing the body's end is what lets the connection be used again.
            let _ = response.read(&mut [0]);
        }
        Ok(())
    }
}

/// Parses `Content-Range`: the byte range in a partial response, and the whole file's size if stated.
pub fn content_range(response: &Response) -> Option<(Range<u64>, Option<u64>)> {
    let (span, size) = text_header(response, header::CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = span.split_once('-')?;
    Some((first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, size.parse().ok()))
}

fn html_page_error(address: &Address) -> Error {
    Error::new(ErrorKind::BadSource, format!("{address} gave an HTML page instead of the archive"))
        .hint("A proxy or login page is probably in the way. Open that address in a browser, or check HTTPS_PROXY.")
}

pub fn wrong_size(address: &Address, found: u64, expected: u64) -> Error {
    Error::new(
        ErrorKind::Checksum,
        format!("{address} has the wrong size: {found} bytes, and the lock says {expected}"),
    )
    .hint("That copy is damaged or incomplete, or is another file.")
}
