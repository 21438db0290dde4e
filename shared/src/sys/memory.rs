//! Memory that several processes share.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};

use crate::Region;

/// A type that may live in memory which other processes write.
///
/// # Safety
/// It consists of atomic integers alone, so that every bit pattern is valid, and is aligned to
/// at most a page.
pub unsafe trait Shareable: Sync {}

// SAFETY: `Region` and all its parts are `repr(C)`, and made of `AtomicU64`s.
unsafe impl Shareable for Region {}

// SAFETY: an array has nothing but its elements.
unsafe impl<const N: usize> Shareable for [std::sync::atomic::AtomicU64; N] {}

/// Creates a zeroed file in memory that holds one `T`, and whose size nobody can change.
pub fn shared_file<T: Shareable>(name: &str) -> io::Result<File> {
    let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.set_len(size_of::<T>() as u64).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => io::Error::other(format!(
            "the limit on the size of files applies to shared memory too \
             (raise `ulimit -f`, or LimitFSIZE=, to at least {} MiB)",
            size_of::<Region>().div_ceil(1 << 20)
        )),
        _ => error,
    })?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

/// A zeroed region that no other process sees.
#[cfg(test)]
pub fn private() -> &'static Region {
    map_shared(&shared_file::<Region>("test").unwrap()).unwrap()
}

/// Maps a file from [`shared_file`] for the rest of the process's life.
pub fn map_shared<T: Shareable>(file: &File) -> io::Result<&'static T> {
    let seals = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?);
    let fits = file.metadata()?.len() >= size_of::<T>() as u64;
    let length = NonZeroUsize::new(size_of::<T>())
        .filter(|_| fits && seals.contains(SealFlag::F_SEAL_SHRINK))
        .ok_or_else(|| io::Error::other("the shared file is too short, or not sealed"))?;
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the kernel picks a free, page-aligned address, and it is never unmapped. The file
    // covers the mapping and cannot shrink (no SIGBUS). `Shareable` allows any content.
    unsafe { Ok(mmap(None, length, access, MapFlags::MAP_SHARED, file, 0)?.cast().as_ref()) }
}

/// Zeroes all the memory of `bytes`, in a way that the compiler cannot leave out.
pub fn wipe(bytes: &mut Vec<u8>) {
    // SAFETY: a `Vec` owns `capacity` bytes behind its pointer, and zero is a valid `u8`.
    unsafe { nix::libc::explicit_bzero(bytes.as_mut_ptr().cast(), bytes.capacity()) }
}

/// Gives the heap's free pages back to the kernel. After large buffers, glibc would keep them.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and touches only memory that is free.
    let _ = unsafe { nix::libc::malloc_trim(0) };
}
