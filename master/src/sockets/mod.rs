//! The sockets that the master owns: listeners, and the hand-off queue.

mod bind;
mod closing;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

pub use bind::{BindError, bind_unix};
use closing::Closing;
use socket2::Socket;
use tine_shared::message::{Descriptor, LISTENER_LIMIT, ListenerInfo};
use tine_shared::settings::Address;
use tine_shared::{Moment, note, packet};

use crate::owned_file::OwnedFile;
use crate::systemd::ActivatedSocket;

#[derive(Debug)]
struct Listener {
    /// As configured. Generations match their listeners by it.
    address: Address,
    info: ListenerInfo,
    socket: Socket,
    file: Option<OwnedFile>,
}

impl Listener {
    /// Where clients reach it, with the port that the kernel chose.
    fn location(&self) -> Address {
        let local = self.socket.local_addr().ok();
        let tcp = local.as_ref().and_then(|local| local.as_socket().map(Address::Tcp));
        let unix = || Some(Address::Unix(local.as_ref()?.as_pathname()?.into()));
        tcp.or_else(unix).unwrap_or_else(|| self.address.clone())
    }
}

/// Every listener, and the queue through which a closing listener's backlog reaches the workers.
#[derive(Debug)]
pub struct Sockets {
    listeners: Vec<Listener>,
    /// systemd's sockets. They are kept even while unused, since a reload may name them.
    activated: Vec<ActivatedSocket>,
    closing: Closing,
    queue_sender: Socket,
    queue_receiver: Socket,
    /// Socket files stay until the master exits.
    files: Vec<OwnedFile>,
}

impl Sockets {
    pub fn new(activated: Vec<ActivatedSocket>) -> io::Result<Self> {
        let (queue_sender, queue_receiver) = packet::pair()?;
        queue_sender.set_nonblocking(true)?;
        queue_receiver.set_nonblocking(true)?;
        let (listeners, files) = (Vec::new(), Vec::new());
        Ok(Self {
            listeners,
            activated,
            closing: Closing::default(),
            queue_sender,
            queue_receiver,
            files,
        })
    }

    /// Where clients reach the server.
    pub fn locations(&self) -> Vec<String> {
        self.listeners.iter().map(|listener| listener.location().to_string()).collect()
    }

    /// The sockets that a new worker inherits.
    pub fn for_worker(&self) -> impl Iterator<Item = (Descriptor, BorrowedFd<'_>)> {
        let listeners = self.listeners.iter();
        listeners
            .map(|listener| (Descriptor::Listener(listener.info.clone()), listener.socket.as_fd()))
            .chain([
                (Descriptor::QueueSender, self.queue_sender.as_fd()),
                (Descriptor::QueueReceiver, self.queue_receiver.as_fd()),
            ])
    }

    /// Listens on those of `addresses` that are not open yet.
    pub fn open(&mut self, addresses: &[Address]) -> Result<(), BindError> {
        // A listener on its way out may hold an address that is wanted again.
        self.closing.hurry(&self.queue_sender);
        for (position, address) in addresses.iter().enumerate() {
            if let Address::Systemd(name) = address {
                self.open_activated(name.as_deref())?;
                continue;
            }
            // With port 0, one address can stand for several listeners.
            let earlier = addresses[..position].iter().filter(|other| *other == address).count();
            if self.listeners.iter().filter(|open| open.address == *address).count() <= earlier {
                let open: Vec<_> = self.listeners.iter().map(Listener::location).collect();
                let (socket, file) = bind::bind(address, addresses, &open)?;
                self.add(address.clone(), socket, file)?;
            }
        }
        Ok(())
    }

    fn open_activated(&mut self, name: Option<&str>) -> Result<(), BindError> {
        let wanted = Address::Systemd(name.map(str::to_owned));
        let named =
            self.activated.iter().filter(|socket| name.is_none_or(|name| socket.name == name));
        let named: Vec<_> = named
            .map(|socket| (Address::Systemd(Some(socket.name.clone())), socket.share()))
            .collect();
        if named.is_empty() {
            let passed = self.activated.iter().map(|socket| socket.name.clone()).collect();
            return Err(BindError::NotPassed { address: wanted, passed });
        }
        let open: Vec<_> = self.listeners.iter().map(|open| open.address.clone()).collect();
        for (address, socket) in named.into_iter().filter(|(address, _)| !open.contains(address)) {
            let socket =
                socket.map_err(|source| BindError::Failed { address: address.clone(), source })?;
            self.add(address, socket, None)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        address: Address,
        socket: Socket,
        file: Option<OwnedFile>,
    ) -> Result<(), BindError> {
        let is_free = |id: &u8| self.listeners.iter().all(|open| open.info.id != *id);
        let id =
            (0..LISTENER_LIMIT).find(is_free).ok_or_else(|| BindError::TooMany(address.clone()))?;
        let info = ListenerInfo {
            id,
            name: address.to_string(),
            inherited: matches!(address, Address::Systemd(_)),
        };
        let listener = Listener { address, info, socket, file };
        note!(Info, "listening on {}", listener.location());
        self.listeners.push(listener);
        Ok(())
    }

    /// Begins to close the listeners that `addresses` do not need, and returns their ids.
    pub fn keep(&mut self, addresses: &[Address], now: Moment) -> Vec<u8> {
        let mut unmatched = addresses.to_vec();
        let is_unwanted = |listener: &mut Listener| {
            let position = unmatched.iter().position(|address| *address == listener.address);
            match listener.address {
                Address::Systemd(_) => {
                    position.is_none() && !addresses.contains(&Address::Systemd(None))
                }
                _ => position.map(|position| unmatched.swap_remove(position)).is_none(),
            }
        };
        let unwanted: Vec<_> = self.listeners.extract_if(.., is_unwanted).collect();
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

    /// Goes on with closing, and says when to be called again.
    pub fn advance(&mut self, now: Moment) -> Option<Moment> {
        self.closing.advance(&self.queue_sender, now)
    }
}
