//! Small documents from a source: metadata files, and pages that list files.

use std::io::{self, Read};

use itertools::Itertools;
use regex::Regex;
use reqwest::header;
use serde::Deserialize;
use serde_with::{DefaultOnError, VecSkipError, serde_as};

use super::Address;
use super::http::{Failure, Http, body_failure, text_header};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Sha256;

const MAX_BYTES: u64 = 1 << 30;
const ACCEPT_SIMPLE_API: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.5, */*;q=0.1";

/// A file in a directory index. Only a Python index gives its hash and size, or marks it as yanked.
pub struct ListedFile {
    pub name: String,
    pub address: Address,
    pub sha256: Option<Sha256>,
    pub size: Option<u64>,
    pub yanked: bool,
}

impl Http {
    /// `None` if the source says that there is no such file.
    pub fn document(&self, address: &Address) -> Result<Option<Vec<u8>>> {
        Ok(self.read(address, "*/*")?.map(|(bytes, _)| bytes))
    }

    fn read(&self, address: &Address, accept: &str) -> Result<Option<(Vec<u8>, Address)>> {
        if let Some(path) = address.local() {
            return match fs_err::read(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                bytes => Ok(Some((bytes?, address.clone()))),
            };
        }
        match self.read_remote(address, accept) {
            Err(Failure::NotFound(_)) => Ok(None),
            document => Ok(Some(document?)),
        }
    }

    /// Returns the bytes, and their address after any redirects.
    pub(super) fn read_remote(&self, address: &Address, accept: &str) -> Result<(Vec<u8>, Address), Failure> {
        self.with_retries(|| self.read_once(address, accept))
    }

    pub(super) fn read_once(&self, address: &Address, accept: &str) -> Result<(Vec<u8>, Address), Failure> {
        let (response, final_address) = self.get(address, (header::ACCEPT, accept))?;
        let mut bytes = Vec::new();
        let broken = |error| body_failure(format_args!("reading {address} was interrupted"), error);
        response.take(MAX_BYTES).read_to_end(&mut bytes).map_err(broken)?;
        Ok((bytes, final_address))
    }

    /// The files in a folder: a project of a Python index in JSON or HTML, a server's directory index, or a local
    /// folder.
    pub fn listing(&self, folder: &Address) -> Result<Vec<ListedFile>> {
        let page = match folder.local() {
            Some(path) if path.join("index.html").is_file() => folder.child("index.html"),
            Some(path) if path.is_dir() => {
                let names = crate::disk::names_in(&path).into_iter().filter_map(|name| name.into_string().ok());
                return Ok(names
                    .map(|name| ListedFile {
                        address: folder.child(&name),
                        name,
                        sha256: None,
                        size: None,
                        yanked: false,
                    })
                    .collect());
            }
            _ => folder.listing_page(),
        };
        let Some((bytes, page)) = self.read(&page, ACCEPT_SIMPLE_API)? else { return Ok(Vec::new()) };
        if bytes.trim_ascii_start().starts_with(b"{") {
            return from_json(&bytes, &page);
        }
        Ok(from_html(&String::from_utf8_lossy(&bytes), &page))
    }

    pub fn size_of(&self, address: &Address) -> Result<u64> {
        if let Some(path) = address.local() {
            return Ok(fs_err::metadata(path)?.len());
        }
        let (response, _) = self.with_retries(|| self.get(address, (header::RANGE, "bytes=0-0")))?;
        let size = match text_header(&response, header::CONTENT_RANGE) {
            Some(_) => super::ranges::content_range(&response).and_then(|(_, size)| size),
            None => response.content_length(),
        };
        size.ok_or_else(|| Error::new(ErrorKind::BadSource, format!("{address} doesn't state its size")))
    }
}

/// A project's page in the JSON form of Python's simple index API (PEP 691).
#[serde_as]
#[derive(Deserialize)]
struct ProjectPage {
    #[serde_as(as = "VecSkipError<_>")]
    files: Vec<ProjectFile>,
}

#[serde_as]
#[derive(Deserialize)]
struct ProjectFile {
    filename: String,
    url: String,
    #[serde_as(as = "DefaultOnError")]
    #[serde(default)]
    hashes: Hashes,
    size: Option<u64>,
    #[serde_as(as = "DefaultOnError")]
    #[serde(default)]
    yanked: Option<Yanked>,
}

#[derive(Default, Deserialize)]
struct Hashes {
    sha256: Option<Sha256>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Yanked {
    Flag(bool),
    Reason(#[expect(dead_code, reason = "any reason means that the file is yanked")] String),
}

fn from_json(bytes: &[u8], page: &Address) -> Result<Vec<ListedFile>> {
    let project: ProjectPage = serde_json::from_slice(bytes).map_err(|error| {
        Error::new(ErrorKind::BadSource, format!("{page} isn't a package index: {error}")).caused_by(error)
    })?;
    let listed = project.files.into_iter().map(|file| {
        Ok(ListedFile {
            address: page.follow(&file.url)?,
            name: file.filename,
            sha256: file.hashes.sha256,
            size: file.size,
            yanked: matches!(file.yanked, Some(Yanked::Flag(true) | Yanked::Reason(_))),
        })
    });
    // A link that can't be followed is an error only if no other file is left.
    let (files, refused): (Vec<_>, Vec<Error>) = listed.partition_result();
    match refused.into_iter().next() {
        Some(error) if files.is_empty() => Err(error),
        _ => Ok(files),
    }
}

fn from_html(html: &str, page: &Address) -> Vec<ListedFile> {
    let anchors = Regex::new(r#"(?i)<a\s(?:[^>"']|"[^"]*"|'[^']*')*>"#).expect("a valid pattern");
    let href = Regex::new(r#"(?i)\shref\s*=\s*["']?([^"'\s>]+)"#).expect("a valid pattern");
    let listed = anchors.find_iter(html).filter_map(|anchor| {
        let link = href.captures(anchor.as_str())?[1].replace("&amp;", "&");
        let address = page.follow(&link).ok()?;
        let sha256 = link.split_once("#sha256=").and_then(|(_, hash)| hash.parse().ok());
        Some(ListedFile {
            name: address.file_name(),
            address,
            sha256,
            size: None,
            yanked: anchor.as_str().contains("data-yanked"),
        })
    });
    listed.collect()
}
