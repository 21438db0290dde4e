//! The sockets that the master owns: listeners, the hand-off queue, and the queues of parked connections.

mod access;
mod bind;
mod carrying;
mod closing;
mod parked;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

pub use access::Access;
pub use bind::{BindError, bind_unix};
use closing::Closing;
pub use parked::close_parked;
use parked::{Flow, Parked};
use serde::{Deserialize, Serialize};
use socket2::Socket;
use tine_shared::message::{Binding, LISTENER_LIMIT, ListenerInfo, ProxyHeader};
use tine_shared::settings::Address;
use tine_shared::{Moment, note, packet};

use crate::inherited::{Kept, packet_pair};
use crate::owned_file::OwnedFile;
use crate::systemd::ActivatedSocket;

/// The largest message that the master reads from the queue, to count its connections.
const HAND_OFF_LIMIT: u64 = 64 << 20;
/// How often the master looks for new queues while workers park, and for room while it unparks.
const PARKING_CHECK: Duration = Duration::from_millis(20);
const UNPARKING_CHECK: Duration = Duration::from_millis(1);

#[derive(Debug, Serialize, Deserialize)]
struct Listener {
    binding: Binding,
    info: ListenerInfo,
    socket: Kept<Socket>,
    file: Option<OwnedFile>,
    /// Its file was deleted, and this generation has a listener in its place. The workers before
    /// that generation do not, so the reload's outcome decides which of the two stays.
    replaced_in: Option<u64>,
}

impl Listener {
    /// Where clients reach it, with the port that the kernel chose.
    fn location(&self) -> Address {
        let local = self.socket.local_addr().ok();
        let tcp = local.as_ref().and_then(|local| local.as_socket().map(Address::Tcp));
        let unix = || Some(Address::Unix(local.as_ref()?.as_pathname()?.into()));
        tcp.or_else(unix).unwrap_or_else(|| self.binding.address.clone())
    }
}

/// Every listener, and the queue through which a closing listener's backlog reaches the workers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sockets {
    listeners: Vec<Listener>,
    /// systemd's sockets. They are kept even while unused, since a reload may name them.
    activated: Vec<ActivatedSocket>,
    #[serde(skip)]
    closing: Closing,
    queue_sender: Kept<Socket>,
    queue_receiver: Kept<Socket>,
    parked: Parked,
    /// Socket files stay until the master exits.
    files: Vec<OwnedFile>,
}

impl Sockets {
    pub fn new(activated: Vec<ActivatedSocket>) -> io::Result<Self> {
        let (queue_sender, queue_receiver) = packet_pair()?;
        queue_sender.set_nonblocking(true)?;
        let ((listeners, closing, files), parked) = (Default::default(), Parked::new()?);
        Ok(Self { listeners, activated, closing, queue_sender, queue_receiver, parked, files })
    }

    /// Whether no listener is being closed and nothing is parked, which a snapshot could not hold.
    pub fn is_at_rest(&self) -> bool {
        self.closing.is_done() && !self.is_paused()
    }

    /// Where clients reach the server.
    pub fn locations(&self) -> Vec<String> {
        self.listeners.iter().map(|listener| listener.location().to_string()).collect()
    }

    /// What each listener is called in a generation with these `bindings`.
    pub fn names(&self, bindings: &[Binding]) -> Vec<Option<String>> {
        let name = |(place, listener): (usize, &Listener)| {
            let is_twin = |other: &&Listener| {
                other.binding.matches(&listener.binding) && other.replaced_in.is_none()
            };
            // With port 0, one address can stand for several listeners.
            let earlier = self.listeners[..place].iter().filter(is_twin).count();
            let own = bindings.iter().filter(|binding| binding.matches(&listener.binding));
            let own = own.take(earlier + 1).last();
            let all_passed =
                || bindings.iter().find(|binding| binding.address == Address::Systemd(None));
            match &listener.binding.address {
                Address::Systemd(passed) => {
                    own.or_else(all_passed).and_then(|own| own.name.clone()).or(passed.clone())
                }
                _ => own?.name.clone(),
            }
        };
        self.listeners.iter().enumerate().map(name).collect()
    }

    /// The sockets that a new worker of a generation with these `bindings` inherits.
    pub fn for_worker(&self, bindings: &[Binding]) -> (Vec<ListenerInfo>, Vec<BorrowedFd<'_>>) {
        let describe = |(Listener { binding, info, .. }, name): (&Listener, Option<String>)| {
            if info.inherited || bindings.iter().any(|wanted| wanted.matches(binding)) {
                return ListenerInfo { name, ..info.clone() };
            }
            // Until the reload is confirmed and closes it, its clients are served as before.
            let proxy_header =
                if binding.has_proxy_header { ProxyHeader::Expected } else { ProxyHeader::Absent };
            ListenerInfo { proxy_header, ..info.clone() }
        };
        (
            self.listeners.iter().zip(self.names(bindings)).map(describe).collect(),
            self.listeners.iter().map(|listener| listener.socket.as_fd()).collect(),
        )
    }

    /// The sending and the receiving side of the hand-off queue.
    pub fn queue(&self) -> [BorrowedFd<'_>; 2] {
        [self.queue_sender.as_fd(), self.queue_receiver.as_fd()]
    }

    /// Where workers send the queues on which they park.
    pub fn parking(&self) -> BorrowedFd<'_> {
        self.parked.sender.as_fd()
    }

    pub fn pause(&mut self) {
        self.parked.flow = Flow::Parking;
    }

    pub fn unpark(&mut self) {
        self.parked.flow = Flow::Unparking;
    }

    /// Whether connections may be parked, so that new clients have to wait.
    pub fn is_paused(&self) -> bool {
        self.parked.flow != Flow::None
    }

    /// The names of the sockets that systemd has passed to the server.
    pub fn activated(&self) -> Vec<String> {
        self.activated.iter().map(|socket| socket.name.clone()).collect()
    }

    /// Listens on those of a generation's `bindings` that are not open yet, or whose files have
    /// been deleted. Returns warnings.
    pub fn open(
        &mut self,
        bindings: &[Binding],
        access: Access,
        generation: u64,
    ) -> Result<Vec<String>, BindError> {
        // A listener on its way out may hold an address that is wanted again.
        self.closing.hurry(&self.queue_sender);
        let addresses: Vec<_> = bindings.iter().map(|binding| binding.address.clone()).collect();
        for (position, binding) in bindings.iter().enumerate() {
            if let Address::Systemd(name) = &binding.address {
                self.open_activated(name.as_deref(), binding.is_plain)?;
                continue;
            }
            // With port 0, one address can stand for several listeners.
            let earlier =
                bindings[..position].iter().filter(|other| other.matches(binding)).count();
            if self.listeners.iter().filter(|open| open.binding.matches(binding)).count() <= earlier
            {
                let open: Vec<_> = self.listeners.iter().map(Listener::location).collect();
                let (socket, file) = bind::bind(&binding.address, &addresses, &open, access)?;
                self.add(binding.clone(), socket, file)?;
            }
        }
        Ok(self.replace_deleted(bindings, access, generation))
    }

    /// A failure is only a warning: the reload leaves the server no worse than it was.
    fn replace_deleted(
        &mut self,
        bindings: &[Binding],
        access: Access,
        generation: u64,
    ) -> Vec<String> {
        let mut warnings = Vec::new();
        for index in 0..self.listeners.len() {
            let Listener { binding, file, .. } = &self.listeners[index];
            if !bindings.iter().any(|wanted| wanted.matches(binding))
                || file.as_ref().and_then(OwnedFile::lost_path).is_none()
            {
                continue;
            }
            let binding = binding.clone();
            let bound = bind::bind(&binding.address, &[], &[], access);
            match bound.and_then(|(socket, file)| self.add(binding, socket, file)) {
                Ok(()) => self.listeners[index].replaced_in = Some(generation),
                Err(error) => warnings.push(format!("a socket's file is gone: {error}")),
            }
        }
        warnings
    }

    /// Changes who may connect to the socket files that are open.
    pub fn set_access(&self, access: Access) -> Result<(), String> {
        self.listeners.iter().try_for_each(|listener| {
            let outcome = listener.file.as_ref().map_or(Ok(()), |file| access.grant(file));
            outcome.map_err(|error| format!("cannot change {}: {error}", listener.location()))
        })
    }

    /// Whether no connection waits on the hand-off queue.
    pub fn is_queue_empty(&self) -> bool {
        !self.is_paused() && tine_shared::queue::length(&self.queue_sender) == 0
    }

    fn open_activated(&mut self, name: Option<&str>, is_plain: bool) -> Result<(), BindError> {
        let named =
            self.activated.iter().filter(|socket| name.is_none_or(|name| socket.name == name));
        let named: Vec<_> = named
            .map(|socket| (Address::Systemd(Some(socket.name.clone())), socket.share()))
            .collect();
        if named.is_empty() {
            let address = Address::Systemd(name.map(str::to_owned));
            return Err(BindError::NotPassed { address, passed: self.activated() });
        }
        let open: Vec<_> = self.listeners.iter().map(|open| open.binding.clone()).collect();
        for (address, socket) in named {
            match (open.iter().find(|open| open.address == address), socket) {
                (Some(open), _) if open.is_plain == is_plain => {}
                (Some(open), _) => {
                    return Err(BindError::Overlap { address, open: open.address.clone() });
                }
                (None, Ok(socket)) => self.add(
                    Binding { address, is_plain, name: None, has_proxy_header: false },
                    socket,
                    None,
                )?,
                (None, Err(source)) => return Err(BindError::Failed { address, source }),
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        binding: Binding,
        socket: Socket,
        file: Option<OwnedFile>,
    ) -> Result<(), BindError> {
        let is_free = |id: &u8| self.listeners.iter().all(|open| open.info.id != *id);
        let id = (0..LISTENER_LIMIT)
            .find(is_free)
            .ok_or_else(|| BindError::TooMany(binding.address.clone()))?;
        let inherited = matches!(binding.address, Address::Systemd(_));
        let info = ListenerInfo {
            id,
            is_plain: binding.is_plain,
            inherited,
            name: binding.name.clone(),
            proxy_header: ProxyHeader::AsSet,
        };
        let listener = Listener { binding, info, socket: Kept(socket), file, replaced_in: None };
        let name = listener.info.name.as_ref().map(|name| format!(" ({name})"));
        note!(Info, "listening on {}{}", listener.location(), name.unwrap_or_default());
        self.listeners.push(listener);
        Ok(())
    }

    /// Begins to close the listeners that a generation's `bindings` do not need, and returns their ids.
    pub fn keep(&mut self, bindings: &[Binding], generation: u64, now: Moment) -> Vec<u8> {
        let mut unmatched = bindings.to_vec();
        let keeps_all_activated =
            bindings.iter().any(|binding| binding.address == Address::Systemd(None));
        let is_unwanted = |listener: &mut Listener| {
            if listener.replaced_in.take() == Some(generation) {
                return true;
            }
            let position = unmatched.iter().position(|binding| binding.matches(&listener.binding));
            match listener.binding.address {
                Address::Systemd(_) => position.is_none() && !keeps_all_activated,
                _ => position.map(|position| unmatched.swap_remove(position)).is_none(),
            }
        };
        let unwanted: Vec<_> = self.listeners.extract_if(.., is_unwanted).collect();
        for (name, listener) in self.names(bindings).into_iter().zip(&mut self.listeners) {
            let is_own =
                |binding: &&Binding| binding.matches(&listener.binding) && binding.name == name;
            listener.binding.has_proxy_header =
                bindings.iter().find(is_own).is_some_and(|own| own.has_proxy_header);
            listener.info.name = name;
        }
        let close = |listener: Listener| {
            note!(Info, "closing the listener on {}", listener.location());
            let id = listener.info.id;
            self.closing.begin(listener, now);
            id
        };
        unwanted.into_iter().map(close).collect()
    }

    /// Begins to close every listener. Once their backlogs are in the queue, the queue ends.
    pub fn close_all(&mut self, now: Moment) {
        for mut listener in self.listeners.drain(..) {
            self.files.extend(listener.file.take());
            self.closing.begin(listener, now);
        }
        self.activated.clear();
        self.closing.end_queue_afterwards();
    }

    /// At the exit: closes the connections that no worker took, and counts those that had sent
    /// something.
    pub fn cut_unserved(&mut self) -> usize {
        self.closing.hurry(&self.queue_sender);
        let queued =
            std::iter::from_fn(|| packet::receive(&self.queue_receiver, HAND_OFF_LIMIT).ok()?);
        let queued = queued.flat_map(|packet| {
            // It may hold the keys of TLS sessions.
            drop(tine_shared::Secret::from(packet.payload));
            packet.descriptors.into_iter().map(Socket::from)
        });
        let peek = nix::libc::MSG_PEEK | nix::libc::MSG_DONTWAIT;
        let has_spoken = |socket: &Socket| {
            matches!(socket.recv_with_flags(&mut [MaybeUninit::uninit()], peek), Ok(1))
        };
        let unserved = queued.chain(self.closing.take_accepted()).filter(has_spoken).count();
        let _ = self.parked.gather();
        unserved + self.parked.queues.iter().map(close_parked).sum::<usize>()
    }

    /// Goes on with parking and closing, and says when to be called again. Without a worker, what is parked stays.
    pub fn advance(&mut self, now: Moment, has_reader: bool) -> Option<Moment> {
        if self.is_paused() {
            self.parked.collect();
        }
        if self.parked.flow == Flow::Unparking && has_reader {
            self.parked.unpark(&self.queue_sender);
        }
        match self.parked.flow {
            Flow::None => self.closing.advance(&self.queue_sender, now),
            Flow::Parking => Some(now + PARKING_CHECK),
            Flow::Unparking => Some(now + UNPARKING_CHECK),
        }
    }
}
