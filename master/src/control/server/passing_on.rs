//! Passing the control socket and its clients on to the next master, at `ctl restart`.

use std::io;
use std::path::Path;

use tine_shared::restart::{Index, PinnedFile};

use super::{Awaited, Client, ControlServer, State};
use crate::carried::{Carried, Descriptors};
use crate::owned_file::OwnedFile;

impl ControlServer {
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

    /// Takes what a restart has brought. The old socket's file is added to `obsolete` if `path` is another.
    pub fn take_up(
        &mut self,
        carried: &Carried,
        path: Option<&Path>,
        obsolete: &mut Vec<OwnedFile>,
    ) -> io::Result<()> {
        let Some(process) = carried.process() else { return Ok(()) };
        if let Some((socket, file)) = &process.control
            && let Some(file) = OwnedFile::take_up(carried, file, path, obsolete)?
        {
            self.listener = Some((carried.copy(*socket)?, file));
        }
        for &client in &process.waiting {
            self.accepted += 1;
            let client = Client::new(carried.copy(client)?, State::Waiting(Awaited::Upgrade));
            self.clients.insert(self.accepted, client);
        }
        Ok(())
    }

    pub fn file(&mut self) -> Option<&mut OwnedFile> {
        self.listener.as_mut().map(|(_, file)| file)
    }
}
