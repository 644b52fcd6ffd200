//! The socket file on which a server listens.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use huygens_bus::BusError;
use huygens_vfio::user::Channel;
use nix::errno::Errno;

/// Removes its file when dropped.
#[derive(Debug)]
pub(super) struct Listener {
    socket: UnixListener,
    path: PathBuf,
    /// Tells our file from one that has taken its name since.
    identity: Option<(u64, u64)>,
}

impl Listener {
    /// Replaces a socket that a dead server left behind, and nothing else.
    pub(super) fn bind(path: &Path) -> Result<Self, BusError> {
        let fail = |problem: String| BusError::Socket { path: path.into(), problem };
        if let Ok(found) = fs::symlink_metadata(path) {
            if !found.file_type().is_socket() {
                return Err(fail("it exists, and is not a socket; choose another path".into()));
            }
            if !matches!(Channel::connect(path), Err(Errno::ECONNREFUSED)) {
                return Err(fail("it is in use; stop that server, or choose another path".into()));
            }
            let _ = fs::remove_file(path);
        }
        let listen = || {
            let socket = UnixListener::bind(path)?;
            let listener = Self { socket, path: path.into(), identity: identity(path) };
            // Whoever connects before this is still checked on being accepted.
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            listener.socket.set_nonblocking(true).map(|()| listener)
        };
        listen().map_err(|cause| fail(format!("cannot listen: {cause}; choose another path")))
    }

    /// The next connection, if one is waiting and is from this user.
    pub(super) fn accept(&self) -> Result<Option<Channel>, BusError> {
        match self.socket.accept() {
            Ok((stream, _)) => Ok(Channel::new(stream.into())
                .inspect_err(|_| tracing::warn!("turned away a client of another user"))
                .ok()),
            Err(cause) => match cause.kind() {
                ErrorKind::WouldBlock | ErrorKind::ConnectionAborted => Ok(None),
                _ => Err(BusError::during("accept a client")(cause)),
            },
        }
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::symlink_metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if identity(&self.path) == self.identity {
            let _ = fs::remove_file(&self.path);
        }
    }
}
