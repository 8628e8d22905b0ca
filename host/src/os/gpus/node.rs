//! Whether this user may open a device node.

use super::Machine;
use std::io;

#[derive(Debug)]
#[cfg_attr(windows, expect(dead_code, reason = "Windows has no device nodes"))]
pub enum NodeAccess {
    Open,
    Missing,
    /// The node's owner, group and mode keep this user out.
    Closed {
        error: io::Error,
        mode: u32,
        group: Group,
    },
    /// Something else refuses it, such as a device cgroup.
    Refused(io::Error),
}

#[derive(Debug)]
pub struct Group {
    pub id: u32,
    /// `None` if `/etc/group` does not list it, which is common in a container.
    pub name: Option<String>,
    pub members: Vec<String>,
}

#[cfg(windows)]
impl Machine {
    pub fn node_access(&self, _node: &str) -> NodeAccess {
        NodeAccess::Missing
    }
}

#[cfg(target_os = "linux")]
impl Machine {
    /// Asks the kernel, which also applies ACLs and the device cgroup. Opening the node instead would wake the GPU.
    pub fn node_access(&self, node: &str) -> NodeAccess {
        use std::os::unix::ffi::OsStringExt;
        use std::os::unix::fs::MetadataExt;

        let path = self.path(node);
        let Ok(name) = std::ffi::CString::new(path.clone().into_os_string().into_vec()) else {
            return NodeAccess::Missing;
        };
        // SAFETY: `name` is NUL-terminated.
        if unsafe { libc::access(name.as_ptr(), libc::R_OK | libc::W_OK) } == 0 {
            return NodeAccess::Open;
        }
        let error = io::Error::last_os_error();
        match (error.raw_os_error(), path.metadata()) {
            (Some(libc::ENOENT), _) => NodeAccess::Missing,
            (Some(libc::EACCES), Ok(node)) => {
                NodeAccess::Closed { error, mode: node.mode() & 0o777, group: self.group(node.gid()) }
            }
            _ => NodeAccess::Refused(error),
        }
    }

    fn group(&self, id: u32) -> Group {
        let parse = |line: &str| match Vec::from_iter(line.split(':'))[..] {
            [name, _, own, members] if own.parse() == Ok(id) => {
                Some(Group { id, name: Some(name.into()), members: members.split(',').map(Into::into).collect() })
            }
            _ => None,
        };
        let listed = self.read("/etc/group").and_then(|groups| groups.lines().find_map(parse));
        listed.unwrap_or(Group { id, name: None, members: Vec::new() })
    }
}
