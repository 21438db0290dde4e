//! Each generation's responses: for the supervisor, the status and the metrics.

use std::fmt::Display;

use tine_shared::prometheus::Page;

use super::Shell;
use crate::control::{BuildStatus, DiskState, GenerationStatus};
use crate::identity::Build;
use crate::supervisor::{Event, Responses, ServerState, Standing, WorkerId};
use crate::traffic::Counts;

/// The newest so many generations have metrics. Slow retirements can keep more.
const GENERATION_LIMIT: usize = 8;

impl From<&Build> for BuildStatus {
    fn from(build: &Build) -> Self {
        Self { version: build.version.clone(), hash: build.hash.get() }
    }
}

impl Shell {
    /// Credits what these workers have answered to their generations.
    pub(super) fn collect_counts(&mut self, workers: impl IntoIterator<Item = WorkerId>) {
        for id in workers {
            let Some(worker) = self.workers.get_mut(&id) else { continue };
            let (generation, counts) = worker.take_counts();
            let totals = self.releases.get_mut(&generation).map(|release| &mut release.counts);
            for sum in totals.into_iter().chain([self.unreported.entry(generation).or_default()]) {
                *sum = sum.plus(counts);
            }
        }
    }

    pub(super) fn collect_all_counts(&mut self) {
        self.collect_counts(self.workers.keys().copied().collect::<Vec<_>>());
    }

    pub(super) fn read_responses(&mut self) {
        self.follow_disk();
        self.post_metrics();
        let with_pending = |(generation, counts): (u64, Counts)| {
            let own = self.workers.values().filter(|worker| worker.generation == generation);
            let pending = own
                .map(|worker| worker.sum(|row| row.active_requests.get()))
                .fold(0, u64::saturating_add);
            (generation, Responses { pending, ..counts.into() })
        };
        let answered = std::mem::take(&mut self.unreported).into_iter().map(with_pending).collect();
        self.events.push_back(Event::Responses(answered));
    }

    /// So that the status shows old and new over the same time.
    pub(super) fn mark_counts(&mut self) {
        self.collect_all_counts();
        for release in self.releases.values_mut() {
            release.earlier_counts = release.counts;
        }
    }

    pub(super) fn generation_statuses(&self) -> Vec<GenerationStatus> {
        let is_comparing =
            matches!(self.supervisor.state(), ServerState::Reloading | ServerState::Canary);
        let statuses = self.releases.iter().map(|(&generation, release)| {
            let counts = release.counts.minus(if is_comparing {
                release.earlier_counts
            } else {
                Counts::default()
            });
            GenerationStatus {
                generation,
                role: self.supervisor.role(generation).to_owned(),
                build: (&release.binary.build).into(),
                requests: counts.responses,
                errors: Some(counts.errors),
                mean_latency_seconds: counts.mean_latency().map(|mean| mean.as_secs_f64()),
                p99_latency_seconds: counts.p99_bound().map(|bound| bound.as_secs_f64()),
            }
        });
        statuses.collect()
    }

    pub(super) fn post_metrics(&mut self) {
        self.collect_all_counts();
        let (mut page, releases) =
            (Page::default(), self.releases.iter().rev().take(GENERATION_LIMIT));
        let info = |page: &mut Page, labels: &[(&str, &dyn Display)], build: &Build| {
            let [version, hash] =
                [build.version.clone(), build.hash.get()].map(Option::unwrap_or_default);
            page.sample(&[labels, &[("version", &version), ("hash", &hash)]].concat(), 1);
        };
        page.family("master_info", "The build that the master runs.");
        info(&mut page, &[], &self.own.build);
        page.family("release_info", "Each generation's build.");
        for (generation, release) in releases.clone() {
            info(
                &mut page,
                &[("generation", generation), ("role", &self.supervisor.role(*generation))],
                &release.binary.build,
            );
        }
        page.family("release_verdict", "What is known of the current release.");
        let standings = [Standing::Unjudged, Standing::Good, Standing::Suspect];
        page.each("verdict", &standings.map(Standing::label), |place| {
            (self.supervisor.standing() == Some(standings[place])).into()
        });
        page.family("disk_state", "How a deploy has left the disk apart from what serves.");
        let (disk, states) = (self.disk_state(), [DiskState::Behind, DiskState::Ahead]);
        page.each("state", &["behind", "ahead"], |place| (disk == Some(states[place])).into());
        page.family("reload_info", "The last few reloads.");
        for reload in self.history.iter() {
            info(
                &mut page,
                &[("generation", &reload.generation), ("outcome", &reload.outcome.label())],
                &reload.build,
            );
        }
        page.family("release_requests_total", "Responses, by generation.");
        for (generation, release) in releases.clone() {
            page.sample(&[("generation", generation)], release.counts.responses);
        }
        page.family(
            "release_errors_total",
            "500, 502, 504, and their like in gRPC, by generation.",
        );
        for (generation, release) in releases.clone() {
            page.sample(&[("generation", generation)], release.counts.errors);
        }
        page.family("release_request_duration_seconds", "Latency, by generation.");
        for (generation, release) in releases {
            let Counts { latencies, latency_sum, .. } = release.counts;
            page.latencies(&[("generation", generation)], |bucket| latencies[bucket], latency_sum);
        }
        self.region.master_metrics.write(&page.text);
    }
}
