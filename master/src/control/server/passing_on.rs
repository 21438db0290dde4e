//! Passing the control socket and its clients on to the next master: at an upgrade, and at `ctl restart`.

use std::io;
use std::path::Path;

use mio::Registry;
use mio::net::{UnixListener, UnixStream};
use serde::{Deserialize, Serialize};
use tine_shared::Moment;
use tine_shared::lines::LineReader;
use tine_shared::restart::{Index, PinnedFile};

use super::{Awaited, Client, ControlServer, PATIENCE, REQUEST_LIMIT, State, watch};
use crate::carried::{Carried, Descriptors};
use crate::inherited::{Fd, Kept};
use crate::owned_file::{OwnedFile, SavedFile};
use crate::shell::Source;

/// The control socket's part of the snapshot from which a new master takes over.
#[derive(Debug, Serialize, Deserialize)]
pub struct SavedControl {
    listener: Option<(Fd, SavedFile)>,
    clients: Vec<SavedClient>,
}

#[derive(Debug, Serialize, Deserialize)]
struct SavedClient {
    socket: Fd,
    unread: Vec<u8>,
    unsent: Vec<u8>,
    stage: SavedStage,
}

/// A master at rest has no other outcome to tell than the upgrade's.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SavedStage {
    Asking,
    Waiting,
    Answered,
}

impl ControlServer {
    pub fn save<'a>(&'a self, kept: &mut Kept<'a>) -> SavedControl {
        let listener =
            self.listener.as_ref().map(|(socket, file)| (kept.add(socket), file.save(kept)));
        let save = |client: &'a Client| SavedClient {
            socket: kept.add(client.reader.stream()),
            unread: client.reader.unread().to_vec(),
            unsent: client.unsent.clone(),
            stage: match client.state {
                State::Asking { .. } => SavedStage::Asking,
                State::Waiting(_) | State::OwedStatus | State::OwedOutcome { .. } => {
                    SavedStage::Waiting
                }
                State::Answered { .. } => SavedStage::Answered,
            },
        };
        SavedControl { listener, clients: self.clients.values().map(save).collect() }
    }

    /// Whether all its clients wait for an outcome. A restart carries no other.
    pub fn has_only_waiting(&self) -> bool {
        self.clients.values().all(|client| matches!(client.state, State::Waiting(_)))
    }

    /// The listener, and the clients that wait for the restart.
    pub fn carry<'a>(
        &'a self,
        descriptors: &mut Descriptors<'a>,
    ) -> (Option<(Index, PinnedFile)>, Vec<Index>) {
        let listener = self
            .listener
            .as_ref()
            .map(|(socket, file)| (descriptors.add(socket), file.carry(descriptors)));
        let waiting =
            self.clients.values().filter(|client| client.state == State::Waiting(Awaited::Upgrade));
        (listener, waiting.map(|client| descriptors.add(client.reader.stream())).collect())
    }

    /// Like [`new`](Self::new), after a restart. The old socket's file is added to `obsolete` if `path` is another.
    pub fn take_up(
        carried: &Carried,
        path: Option<&Path>,
        obsolete: &mut Vec<OwnedFile>,
        registry: &Registry,
    ) -> io::Result<Self> {
        let mut kept = None;
        if let Some((socket, file)) = carried.process().and_then(|process| process.control.as_ref())
        {
            match OwnedFile::lent_by(carried, file)? {
                file if path.is_some_and(|path| file.is_at(path)) => {
                    kept = Some((carried.copy(*socket)?, file))
                }
                file => obsolete.push(file),
            }
        }
        let mut server = Self::new(path.filter(|_| kept.is_none()), registry)?;
        if let Some((socket, file)) = kept {
            server.adopt_listener(socket, file, registry)?;
        }
        for &client in carried.process().into_iter().flat_map(|process| &process.waiting) {
            let reader = LineReader::new(carried.copy(client)?, REQUEST_LIMIT);
            server.adopt(
                Client { reader, unsent: Vec::new(), state: State::Waiting(Awaited::Upgrade) },
                registry,
            )?;
        }
        Ok(server)
    }

    pub fn file(&mut self) -> Option<&mut OwnedFile> {
        self.listener.as_mut().map(|(_, file)| file)
    }

    fn adopt_listener(
        &mut self,
        socket: UnixListener,
        file: OwnedFile,
        registry: &Registry,
    ) -> io::Result<()> {
        Source::ControlListener.watch(registry, &socket)?;
        self.listener = Some((socket, file));
        Ok(())
    }

    fn adopt(&mut self, client: Client, registry: &Registry) -> io::Result<()> {
        self.accepted += 1;
        watch(client.reader.stream(), self.accepted, registry)?;
        self.clients.insert(self.accepted, client);
        Ok(())
    }
}

impl SavedControl {
    pub fn restore(self, registry: &Registry) -> io::Result<ControlServer> {
        let (mut server, until) = (ControlServer::new(None, registry)?, Moment::now() + PATIENCE);
        if let Some((socket, file)) = self.listener {
            server.adopt_listener(socket.adopt()?, file.restore()?, registry)?;
        }
        for SavedClient { socket, unread, unsent, stage } in self.clients {
            let state = match stage {
                SavedStage::Asking => State::Asking { until },
                SavedStage::Waiting => State::Waiting(Awaited::Upgrade),
                SavedStage::Answered => State::Answered { until },
            };
            let reader = LineReader::resume(socket.adopt::<UnixStream>()?, REQUEST_LIMIT, unread);
            server.adopt(Client { reader, unsent, state }, registry)?;
        }
        Ok(server)
    }
}
