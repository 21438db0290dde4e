//! What a restart carries from one master to the next, which may be any later version of tine.
//!
//! It is one descriptor: a socket on which a [`Manifest`] in a memfd, as CBOR, and all that it names wait to be
//! received. Receiving consumes them, so whoever keeps a copy of that socket can pass nothing on twice.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::subscriptions::{MessageId, Position};
use super::{bundle, record};
use crate::Moment;

/// It rises only for a change that a reader could not pass over. A build reads its own and all earlier ones.
pub const FORMAT: u32 = 1;
/// Tells a process that it follows `ctl restart`, and holds the number of the socket.
pub const RESTART_VARIABLE: &str = "TINE_RESTART";
/// Beside it, if the process is the build that ran before: why the new one could not start.
pub const FAILURE_VARIABLE: &str = "TINE_RESTART_FAILURE";
/// The socket's name in systemd's descriptor store.
pub const STORED_NAME: &str = "tine-restart";
/// A master's only message to a binary that it tries, with a manifest as its descriptor, and the answer for yes.
/// For no, the binary says why on standard error, and exits.
pub const TRIAL: [&[u8]; 2] = [br#"{"type":"try_restart"}"#, br#"{"type":"restart_fits"}"#];

/// A descriptor, by its place among those behind the manifest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Index(pub usize);

/// All that outlives a master.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// See [`FORMAT`].
    pub format: u32,
    /// When the last worker had gone.
    pub parked_at: Moment,
    /// What the old workers finished and cut, for people.
    pub summary: String,
    /// Those that tine has bound itself.
    pub listeners: Vec<Listener>,
    /// Sockets that hold messages of the [hand-off queue](super::queue).
    pub queues: Vec<Index>,
    /// The store's data file.
    pub store: Option<Index>,
    /// The broadcast log.
    pub log: CopiedLog,
    /// The hash of each periodic singleton's name, and when its last call was due.
    pub schedules: Vec<(u64, Moment)>,
    /// Set in a fleet.
    pub fleet: Option<Membership>,
    /// Set by `ctl restart`.
    pub process: Option<Process>,
}

/// A listener, as the old settings had it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Listener {
    /// As `bind` has it, without a name.
    pub address: String,
    pub name: Option<String>,
    pub is_plain: bool,
    pub has_proxy_header: bool,
    pub socket: Index,
    pub file: Option<PinnedFile>,
}

/// A file that the server has made, and is to remove.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PinnedFile {
    /// Where it was made.
    pub path: PathBuf,
    /// It tells that file from another in its place.
    pub file: Index,
}

/// A message that has been published, with the time of that by its own host's clock. A fleet's stream has these too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Message {
    pub topic: String,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
    pub time: Moment,
}

/// The broadcast log, as records.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopiedLog {
    /// The place of the first message, as the parked subscribers would name it.
    pub start: Position,
    /// The place behind the last.
    pub end: Position,
    /// The first message's id, if they have ids.
    pub first_id: Option<MessageId>,
    /// The oldest comes first.
    pub messages: Vec<Message>,
}

/// A master's part in its fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Membership {
    /// The fleet's name, and its address without the password.
    pub fleet: String,
    /// What has told this server from the others.
    pub host: u64,
    /// What Redis has yet to take. The first `sending` of them are the batch of this `serial`.
    pub unsent: Vec<Message>,
    /// See `unsent`.
    pub sending: usize,
    /// See `unsent`.
    pub serial: u64,
    /// The last entry of the stream that is in the log: its id, and who had sent it.
    pub cursor: (MessageId, String),
}

/// What only the same process can go on with.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// The paths by which the server was launched: its binary's, and its directory's.
    pub launch: (PathBuf, PathBuf),
    /// The master's own working directory.
    pub home: Option<Index>,
    /// The settings `user` and `group`, which must stay.
    pub identity: (Option<String>, Option<String>),
    /// systemd's sockets, with their names.
    pub activated: Vec<(String, Index)>,
    /// Lists of records, end to end, for a new worker to try.
    pub samples: Option<Index>,
    /// It holds the lock.
    pub pidfile: Option<PinnedFile>,
    /// The control socket.
    pub control: Option<(Index, PinnedFile)>,
    /// The clients of that which wait for the outcome.
    pub waiting: Vec<Index>,
    /// What has run so far, to go back to.
    pub previous: Release,
    /// What is to run, if a deploy has brought that and `launch` does not lead to it yet.
    pub next: Option<Release>,
}

/// A binary with its settings.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Release {
    pub path: PathBuf,
    pub binary: Index,
    pub directory: Option<Index>,
    /// The texts of the settings files and keys. One that cannot be read again is called `once PATH`.
    pub files: BTreeMap<String, String>,
}

impl Manifest {
    /// Writes it to a file in memory.
    pub fn write(&self) -> io::Result<File> {
        let mut file = crate::sys::memory_file("tine-manifest")?;
        file.write_all(&record::encode(self)?)?;
        Ok(file)
    }

    /// Reads what this build or an earlier one has written, and leaves that as it is.
    pub fn read(file: &File) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Numbered {
            format: u32,
        }
        let mut bytes = vec![0; file.metadata()?.len() as usize];
        file.read_exact_at(&mut bytes, 0)?;
        match record::decode(&bytes)? {
            Numbered { format: ..=FORMAT } => record::decode(&bytes),
            Numbered { format } => Err(io::Error::other(format!(
                "it is of format {format}, from a later tine, and this build reads up to {FORMAT}"
            ))),
        }
    }
}

/// Makes the one descriptor. The caller keeps its own.
pub fn pack(manifest: &File, descriptors: &[BorrowedFd<'_>]) -> io::Result<OwnedFd> {
    let packed = bundle::pack(&[&[manifest.as_fd()], descriptors].concat())?;
    packed.ok_or_else(|| io::ErrorKind::InvalidInput.into())
}

/// The reverse. It gives `None` if that has been done before.
pub fn unpack(socket: OwnedFd) -> Option<(File, Vec<OwnedFd>)> {
    let mut all = bundle::unpack(socket).into_iter();
    Some((all.next()?.into(), all.collect()))
}
