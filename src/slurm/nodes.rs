//! Grouping a partition's nodes by their GPUs and features, from the output of `sinfo`.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::catalog::GpuSpec;
use crate::error::{Error, Result};
use crate::util::text;

/// The `sinfo --format` that gives the fields of a `Row`.
pub const SINFO_FORMAT: &str = "%R|%N|%T|%G|%f|%m";
/// Above this many, only the features that describe GPUs count. Some sites give each rack a feature, and a job for each
/// would flood the queue.
const MAX_FEATURE_SETS: usize = 6;
const OUT_OF_SERVICE: [&str; 7] = ["down", "drain", "fail", "inval", "maint", "future", "unknown"];

/// One node in one partition.
struct Row<'a> {
    partition: &'a str,
    node: &'a str,
    state: &'a str,
    gres: &'a str,
    features: &'a str,
    memory_mb: Option<u64>,
}

impl<'a> Row<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.trim().split('|');
        let (partition, node, state, gres, features) = fields.next_tuple()?;
        Some(Self { partition, node, state, gres, features, memory_mb: fields.next().and_then(|mb| mb.parse().ok()) })
    }

    fn is_down(&self, scope: Scope) -> bool {
        let is_reserved_for_others = self.state.starts_with("reserved") && !scope.has_reservation;
        // `sinfo` adds a `*` when the node isn't responding.
        self.state.ends_with('*')
            || is_reserved_for_others
            || OUT_OF_SERVICE.iter().any(|prefix| self.state.starts_with(prefix))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Scope {
    /// No two nodes share a group.
    pub all_nodes: bool,
    /// The jobs run in a reservation, so reserved nodes may take them.
    pub has_reservation: bool,
}

/// Nodes with the same GPUs and features. One job, on any of them, represents them all.
#[derive(Debug, PartialEq)]
pub struct NodeGroup {
    pub partition: String,
    /// The generic resource to request, such as `gpu` or `gpu:a100`.
    /// `None` if Slurm doesn't manage the partition's GPUs.
    pub gres: Option<String>,
    pub nodes: Vec<String>,
    /// The partition's nodes that aren't in this group.
    pub other_nodes: Vec<String>,
    /// The first node's state, if every node in the group is out of service.
    pub down_state: Option<String>,
    /// How many different sets of features the nodes have. More than one means that kinds of node were merged.
    pub feature_sets: usize,
    /// What Slurm believes the smallest node has.
    pub memory_mb: Option<u64>,
}

impl NodeGroup {
    /// The nodes' names for a message, shortened if there are many.
    pub fn names(&self) -> String {
        if self.nodes.len() > 3 {
            format!("{} and {} more", self.nodes[0], self.nodes.len() - 1)
        } else {
            self.nodes.join(",")
        }
    }
}

/// The GPU types in a GRES list: `gpu:a100:4(S:0,1),mps:400` gives `gpu:a100`.
fn gpu_types(gres: &str) -> Vec<String> {
    static SOCKETS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\([^)]*\)").expect("a valid pattern"));
    let without_sockets = SOCKETS.replace_all(gres, "");
    let types = without_sockets.split(',').filter_map(|item| match item.split(':').collect::<Vec<_>>()[..] {
        ["gpu", .., "0"] => None,
        ["gpu", kind, _, ..] if kind != "no_consume" => Some(format!("gpu:{kind}")),
        ["gpu", ..] => Some("gpu".to_owned()),
        _ => None,
    });
    types.unique().collect_vec()
}

/// Whether a feature gives a GPU's model, architecture or capability, or the driver.
fn describes_gpu(feature: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        let architectures = "kepler|maxwell|pascal|volta|turing|ampere|lovelace|hopper|blackwell";
        Regex::new(&format!(r"(?i){architectures}|cuda|driver|(?:^|[^a-z])(?:ada$|(?:sm|cc)[_:=-]?\d)"))
            .expect("a valid pattern")
    });
    // A site may put a label first, as in `GPU_SKU:2080TI`.
    let value = feature.rsplit([':', '=']).next().unwrap_or(feature);
    WORDS.is_match(feature) || value.parse::<GpuSpec>().is_ok_and(|gpu| gpu.0.name.is_some())
}

/// A node with several types of GPU is in one group for each.
pub fn group(sinfo: &str, partition: &str, scope: Scope) -> Result<Vec<NodeGroup>> {
    let all_rows = sinfo.lines().filter_map(Row::parse).collect_vec();
    let rows = all_rows.iter().filter(|row| row.partition == partition).collect_vec();
    if rows.is_empty() {
        let known = all_rows.iter().map(|row| row.partition).unique().collect_vec();
        let guess = text::did_you_mean(text::nearest(partition, known.iter().copied()));
        return Err(Error::usage(format!("Slurm has no partition `{partition}` with nodes in it{guess}"))
            .hint(format!("Its partitions are {}.", known.join(", "))));
    }
    let manages_gpus = rows.iter().any(|row| !gpu_types(row.gres).is_empty());
    let has_few_sets = rows.iter().map(|row| row.features).unique().count() <= MAX_FEATURE_SETS;
    let features = rows.iter().flat_map(|row| row.features.split(',')).unique();
    let features_that_count: HashSet<&str> =
        features.filter(|feature| has_few_sets || describes_gpu(feature)).collect();
    let mut members_by_key = BTreeMap::<_, Vec<&Row<'_>>>::new();
    for row in &rows {
        let types = if manages_gpus { gpu_types(row.gres).into_iter().map(Some).collect() } else { vec![None] };
        for gres in types {
            let features = row.features.split(',').filter(|it| features_that_count.contains(it)).sorted().collect_vec();
            let key = (scope.all_nodes.then_some(row.node), gres, features);
            members_by_key.entry(key).or_default().push(row);
        }
    }
    let groups = members_by_key.into_iter().map(|((_, gres, _), members)| {
        let nodes = members.iter().map(|row| row.node.to_owned()).collect_vec();
        let is_member: HashSet<&str> = members.iter().map(|row| row.node).collect();
        NodeGroup {
            partition: partition.to_owned(),
            gres,
            nodes,
            other_nodes: rows
                .iter()
                .map(|row| row.node)
                .filter(|node| !is_member.contains(node))
                .map(str::to_owned)
                .collect(),
            down_state: members.iter().all(|row| row.is_down(scope)).then(|| members[0].state.to_owned()),
            feature_sets: members.iter().map(|row| row.features.split(',').sorted().collect_vec()).unique().count(),
            memory_mb: members.iter().filter_map(|row| row.memory_mb).min(),
        }
    });
    Ok(groups.collect())
}

#[test]
fn nodes_differ_by_gpus_and_features() {
    let listing = "gpu|a1|idle|gpu:a100:4(S:0,1),mps:400|ib\ngpu|a2|drained|gpu:a100:2|ib\ngpu|c1|idle|(null)|ib\n\
                   gpu|m1|mixed|gpu:a100:1(S:0),gpu:t4:1(S:1)|(null)\ngpu|v1|down*|gpu:4|ib\ncpu|c1|idle|(null)|ib\n";
    let describe = |nodes: NodeGroup| {
        format!("{} {} {}", nodes.names(), nodes.gres.unwrap_or_default(), nodes.down_state.unwrap_or_default())
    };
    let found =
        |partition| group(listing, partition, Scope::default()).unwrap().into_iter().map(describe).collect::<Vec<_>>();
    assert_eq!(found("gpu"), ["v1 gpu down*", "m1 gpu:a100 ", "a1,a2 gpu:a100 ", "m1 gpu:t4 "]);
    assert_eq!(found("cpu"), ["c1  "]);
    assert!(group(listing, "gpus", Scope::default()).unwrap_err().message.contains("did you mean `gpu`"));
}
