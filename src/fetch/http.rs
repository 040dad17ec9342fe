//! One HTTP request: credentials, redirects, and which failures are worth a retry.

use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use reqwest::blocking::Response;
use reqwest::{StatusCode, header};

use super::address::{Address, Login};
use super::clients::{Clients, Route, TIMEOUT_VARIABLE};
use super::registry_login::with_login_hints;
use super::settings::Origin;
use crate::error::{self, Error, ErrorKind, Result};
use crate::process::Process;
use crate::reporter::Reporter;
use crate::util::text;

const MAX_REDIRECTS: usize = 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// A request header's name and value.
pub type Header<'a> = (header::HeaderName, &'a str);

pub enum Failure {
    NotFound(Error),
    /// With the `WWW-Authenticate` header, if a registry sent one.
    Unauthorized(Error, String),
    /// No connection could be made.
    Unreachable(Error),
    /// The server accepted the connection, and then sent nothing for too long.
    Stalled(Error),
    /// The server asked us to slow down, with its `Retry-After` if it sent one.
    Busy(Error, Option<Duration>),
    /// A retry may succeed.
    Transient(Error),
    /// A retry would fail in the same way.
    Permanent(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::NotFound(error)
        | Failure::Unauthorized(error, _)
        | Failure::Unreachable(error)
        | Failure::Stalled(error)
        | Failure::Busy(error, _)
        | Failure::Transient(error)
        | Failure::Permanent(error)) = failure;
        error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

/// Counts consecutive failures. Any progress resets the count, so a download over an unreliable connection still
/// finishes.
#[derive(Default)]
pub struct Retries {
    failures: u32,
    has_connected: bool,
}

impl Retries {
    pub fn progressed(&mut self) {
        *self = Self { failures: 0, has_connected: true };
    }

    /// Another connection is still receiving data, so cap the count: this one keeps backing off, but doesn't give up.
    pub fn others_progressed(&mut self) {
        self.failures = self.failures.min(3);
    }

    /// Sleeps before the next retry. Returns the failure instead if it's permanent, or if the retries are used up.
    pub fn back_off(&mut self, failure: Failure, reporter: &dyn Reporter) -> Result<(), Failure> {
        self.has_connected |= matches!(failure, Failure::Stalled(_));
        let backoff = Duration::from_millis(100 << self.failures.min(6));
        let (limit, wait, error) = match &failure {
            Failure::NotFound(_) | Failure::Unauthorized(..) | Failure::Permanent(_) => return Err(failure),
            Failure::Unreachable(error) => (if self.has_connected { 8 } else { 1 }, backoff, error),
            Failure::Transient(error) | Failure::Stalled(error) => (6, backoff, error),
            Failure::Busy(error, retry_after) => (8, retry_after.unwrap_or_default().max(backoff), error),
        };
        if self.failures >= limit || wait > MAX_RETRY_AFTER {
            return Err(failure);
        }
        self.failures += 1;
        let message = format!("{error}; trying again in {:.1} s", wait.as_secs_f64());
        if wait.as_secs() >= 1 || matches!(failure, Failure::Stalled(_)) {
            reporter.note(message)
        } else {
            reporter.detail(message)
        }
        std::thread::sleep(wait);
        Ok(())
    }
}

struct Session {
    clients: Clients,
    netrc: Option<netrc::Netrc>,
}

/// Nothing is set up until the first request, because most runs make none.
pub struct Http {
    process: Process,
    offline: bool,
    session: OnceLock<Result<Session>>,
    skipped_verification: AtomicBool,
}

impl Http {
    pub fn new(process: &Process, offline: bool) -> Arc<Self> {
        Arc::new(Self {
            process: process.clone(),
            offline,
            session: OnceLock::new(),
            skipped_verification: AtomicBool::new(false),
        })
    }

    pub fn reporter(&self) -> &dyn Reporter {
        &*self.process.reporter
    }

    /// From netrc. Its `default` entry is ignored, because that login would be sent to any host in a redirect.
    pub fn netrc_login(&self, address: &Address) -> Option<Login> {
        let netrc = self.session.get()?.as_ref().ok()?.netrc.as_ref()?;
        let entry = netrc.hosts.get(address.url().host_str().filter(|host| *host != "default")?)?;
        Some(Login::Password(entry.login.clone(), entry.password.clone()))
    }

    /// Whether a request has gone to a server whose certificate wasn't verified.
    pub fn has_skipped_verification(&self) -> bool {
        self.skipped_verification.load(Ordering::Relaxed)
    }

    /// Repeats `attempt` for as long as its failure is worth a retry.
    pub(super) fn with_retries<T>(&self, attempt: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
        let mut retries = Retries::default();
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(failure) => retries.back_off(failure, self.reporter())?,
            }
        }
    }

    /// Returns a successful response, and its address after any redirects.
    pub fn get(&self, address: &Address, header: Header<'_>) -> Result<(Response, Address), Failure> {
        let Some(login) = address.registry_login() else { return self.get_once(address, &header) };
        let sent = login.current();
        let outcome = match self.get_once(address, &header) {
            // A refusal with no challenge, such as a storage server's after a redirect, doesn't mean that a token expired.
            Err(Failure::Unauthorized(_, challenge)) if sent.is_none() || !challenge.is_empty() => {
                login.renew(self, address, sent.as_ref(), &challenge).and_then(|()| self.get_once(address, &header))
            }
            other => other,
        };
        outcome.map_err(with_login_hints)
    }

    /// The status of the server's first answer, whatever it is. `None` if it gave none.
    pub(super) fn status_of(&self, address: &Address) -> Option<StatusCode> {
        let route = self.route(address).ok()?;
        Some(self.send(&route, address, &(header::ACCEPT, "*/*")).ok()?.status())
    }

    fn get_once(&self, address: &Address, header: &Header<'_>) -> Result<(Response, Address), Failure> {
        let mut address = address.clone();
        for _ in 0..=MAX_REDIRECTS {
            let route = self.route(&address)?;
            let response = self.send(&route, &address, header)?;
            match text_header(&response, header::LOCATION) {
                Some(location) if response.status().is_redirection() => address = address.follow(location)?,
                _ if response.status().is_success() => return Ok((response, address)),
                _ => return Err(status_failure(&address, &response, &route)),
            }
        }
        Err(Error::new(ErrorKind::Network, format!("{address} redirects more than {MAX_REDIRECTS} times")).into())
    }

    fn route(&self, address: &Address) -> Result<Route> {
        if self.offline {
            return Err(Error::new(ErrorKind::Offline, format!("{address} needs a connection, and --offline is set")));
        }
        let new_session = || Ok(Session { clients: Clients::new(&self.process)?, netrc: read_netrc(&self.process) });
        let route = self.session.get_or_init(new_session).as_ref().map_err(Error::clone)?.clients.route(address)?;
        self.skipped_verification.fetch_or(!route.verifies, Ordering::Relaxed);
        Ok(route)
    }

    fn send(&self, route: &Route, address: &Address, (name, value): &Header<'_>) -> Result<Response, Failure> {
        let login = address
            .login()
            .cloned()
            .or_else(|| address.registry_login()?.current())
            .or_else(|| address.connection().login_for(address.url()))
            .or_else(|| self.netrc_login(address));
        let mut url = address.url().clone();
        if let Some(Login::CondaToken(token)) = &login
            && !url.path().starts_with("/t/")
        {
            url.set_path(&format!("/t/{token}{}", address.url().path()));
        }
        let request = route.client.get(url).header(name, *value);
        let request = match login {
            Some(Login::Password(user, password)) => request.basic_auth(user, Some(password)),
            Some(Login::Token(token)) => request.bearer_auth(token),
            Some(Login::CondaToken(_)) | None => request,
        };
        request.send().map_err(|error| send_failure(address, error, route))
    }
}

pub fn text_header(response: &Response, name: header::HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn read_netrc(process: &Process) -> Option<netrc::Netrc> {
    let path = process.path("NETRC").or_else(|| Some(process.home()?.join(".netrc")))?;
    let parsed = text::read_allowing_nul(&path, 1 << 20).ok()?.parse().ok();
    if parsed.is_none() {
        // The parser's message quotes the file, so it isn't shown.
        process.reporter.warn(format_args!("{} isn't valid netrc, so its logins aren't used.", path.display()));
    }
    parsed
}

/// The message ends with the innermost cause, because the outer ones say only that a request failed.
pub fn network_error(what: impl Display, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    let innermost = error::chain(&cause).last().map(ToString::to_string).unwrap_or_default();
    Error::new(ErrorKind::Network, format!("{what}: {innermost}")).caused_by(cause)
}

fn is_untrusted_certificate(error: &reqwest::Error) -> bool {
    error::chain(error).any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}

/// For an error in the middle of a response's body.
pub fn body_failure(what: impl Display, cause: io::Error) -> Failure {
    let timed_out = error::chain(&cause).any(|cause| cause.downcast_ref().is_some_and(reqwest::Error::is_timeout));
    let error = network_error(what, cause);
    if timed_out { stalled(error) } else { Failure::Transient(error) }
}

fn stalled(error: Error) -> Failure {
    Failure::Stalled(error.hint(format!(
        "A mirror may be fetching the whole file before it answers. Try again, or wait longer with {TIMEOUT_VARIABLE}=600."
    )))
}

fn send_failure(address: &Address, cause: reqwest::Error, route: &Route) -> Failure {
    // The URL may hold a token.
    let cause = cause.without_url();
    let seconds = route.timeout.as_secs_f64();
    let cannot_reach = format!("can't reach {address}");
    if is_untrusted_certificate(&cause) {
        return Failure::Permanent(
            network_error(cannot_reach, cause).hint(
                "If a proxy inspects TLS here, set SSL_CERT_FILE or REQUESTS_CA_BUNDLE to your site's CA bundle.",
            ),
        );
    }
    let timeout_error = |message: String, cause| Error::new(ErrorKind::Network, message).caused_by(cause);
    match (cause.is_connect(), cause.is_timeout()) {
        (true, true) => unreachable(timeout_error(format!("{cannot_reach}: no answer for {seconds} s"), cause), route),
        (true, false) => unreachable(network_error(cannot_reach, cause), route),
        (false, true) => stalled(timeout_error(format!("{address} sent nothing for {seconds} s"), cause)),
        (false, false) => Failure::Transient(network_error(cannot_reach, cause)),
    }
}

fn unreachable(error: Error, route: &Route) -> Failure {
    let proxy_advice = match &route.proxy_origin {
        Some(origin) => format!("Check the proxy in {origin}, which this request used."),
        None => "Behind a proxy, check HTTPS_PROXY.".to_owned(),
    };
    Failure::Unreachable(error.hint(format!(
        "{proxy_advice} With no connection here, run `cudapin fetch --to DIR` elsewhere, then use --from DIR."
    )))
}

fn status_failure(address: &Address, response: &Response, route: &Route) -> Failure {
    let status = response.status();
    let kind = match status {
        StatusCode::NOT_FOUND | StatusCode::GONE => ErrorKind::NotFound,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            ErrorKind::Unauthorized
        }
        _ => ErrorKind::Network,
    };
    let error = Error::new(kind, format!("{address} answered {status}"));
    let retry_after = text_header(response, header::RETRY_AFTER).and_then(|value| match value.trim().parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
    });
    match status {
        StatusCode::NOT_FOUND | StatusCode::GONE => Failure::NotFound(error),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            // A challenge says where to send the user's password, so a host that a registry redirects to can't set one.
            let challenge = address.registry_login().and(text_header(response, header::WWW_AUTHENTICATE));
            Failure::Unauthorized(
                error.hint("If it needs a login, put one for this host in ~/.netrc, or in the URL."),
                challenge.unwrap_or_default().to_owned(),
            )
        }
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            let origin = route.proxy_origin.as_ref().unwrap_or(&Origin::Other("HTTPS_PROXY and HTTP_PROXY"));
            Failure::Permanent(error.hint(format!("Put the proxy's login in {origin}.")))
        }
        _ if status == StatusCode::TOO_MANY_REQUESTS || retry_after.is_some() => {
            let pause =
                retry_after.map(|wait| format!(" It asks for a pause of {} s.", wait.as_secs())).unwrap_or_default();
            Failure::Busy(error.hint(format!("The server is busy, so try again later.{pause}")), retry_after)
        }
        _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => Failure::Transient(error),
        _ => Failure::Permanent(error),
    }
}
