//! Reading what another cudapin printed for `test --json`, in a container or on a node.

use serde::{Deserialize, Serialize};

use crate::error::ErrorObject;
use crate::smoke::{Report, StageName};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Answer {
    Report(Report),
    /// It failed before it could run the test.
    Error(ErrorObject),
}

impl Answer {
    /// A job's prolog or a container's start-up scripts may print text around the JSON.
    pub(super) fn find_in(output: &str) -> Option<Self> {
        let parse_at = |start: usize| serde_json::Deserializer::from_str(&output[start..]).into_iter().next()?.ok();
        output.match_indices('{').filter_map(|(start, _)| parse_at(start)).find(Self::is_complete)
    }

    /// `Report::stage` relies on every stage being there, in order.
    fn is_complete(&self) -> bool {
        match self {
            Self::Report(report) => {
                let mut reports = report.parts.iter().map(|part| &part.report).chain([report]);
                reports.all(|report| report.stages.iter().map(|stage| &stage.name).eq(StageName::ALL))
            }
            Self::Error(_) => true,
        }
    }
}
