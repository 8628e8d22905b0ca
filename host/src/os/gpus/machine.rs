//! Reads the files in which Linux describes itself. On Windows none of them exists.

use crate::os::variable;
use std::path::PathBuf;

/// The folder that stands for `/`, so that a test can lay out a machine.
const ROOT_VARIABLE: &str = "GGML_HOST_SYSTEM_ROOT";

#[derive(Clone, Debug)]
pub struct Machine {
    root: PathBuf,
}

/// The tool that started the container that we are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Docker,
    Podman,
    Kubernetes,
    Apptainer,
    Other,
}

/// The names of one package for apt, dnf and pacman.
#[derive(Clone, Copy, Debug)]
pub struct Packages(pub &'static str, pub &'static str, pub &'static str);

impl Machine {
    pub fn this() -> Self {
        Self { root: variable(ROOT_VARIABLE).unwrap_or("/".into()).into() }
    }

    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }

    pub fn has(&self, absolute: &str) -> bool {
        self.path(absolute).exists()
    }

    pub fn read(&self, absolute: &str) -> Option<String> {
        std::fs::read(self.path(absolute)).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The existing paths that match an absolute glob pattern.
    pub fn matching(&self, pattern: &str) -> Vec<PathBuf> {
        let root = glob::Pattern::escape(self.root.to_string_lossy().trim_end_matches('/'));
        glob::glob(&format!("{root}{pattern}")).into_iter().flatten().flatten().collect()
    }

    pub fn is_wsl(&self) -> bool {
        self.read("/proc/sys/kernel/osrelease").is_some_and(|kernel| kernel.to_ascii_lowercase().contains("microsoft"))
    }

    pub fn container(&self) -> Option<Container> {
        const MARKS: [(&str, Container); 4] = [
            ("/var/run/secrets/kubernetes.io", Container::Kubernetes),
            ("/run/.containerenv", Container::Podman),
            ("/.dockerenv", Container::Docker),
            ("/.singularity.d", Container::Apptainer),
        ];
        if self.read("/proc/1/cgroup").is_some_and(|groups| groups.contains("kubepods")) {
            return Some(Container::Kubernetes);
        }
        let marked = MARKS.iter().find(|(mark, _)| self.has(mark)).map(|(_, container)| *container);
        // systemd counts WSL as a container too.
        marked.or_else(|| self.read("/run/systemd/container").filter(|_| !self.is_wsl()).map(|_| Container::Other))
    }

    /// The version of NVIDIA's kernel module, if it is loaded.
    pub fn nvidia_module_version(&self) -> Option<String> {
        self.read("/sys/module/nvidia/version").map(|version| version.trim().to_owned())
    }

    /// Whether the distribution is `id`, such as `debian`, or derives from it.
    pub fn is_like(&self, id: &str) -> bool {
        let release = self.read("/etc/os-release").unwrap_or_default();
        let lists = release.lines().filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
        lists.flat_map(|list| list.split(['"', '\'', ' '])).any(|own| own == id)
    }

    /// The command that installs a package. `None` on a distribution that we do not know.
    pub fn install_command(&self, Packages(apt, dnf, pacman): Packages) -> Option<String> {
        let (tool, package) = match ["debian", "ubuntu", "fedora", "arch"].into_iter().find(|id| self.is_like(id))? {
            "fedora" => ("dnf install", dnf),
            "arch" => ("pacman -S", pacman),
            _ => ("apt install", apt),
        };
        Some(self.as_root(&format!("{tool} {package}")))
    }

    /// A command that needs root's rights. Containers often have no `sudo`, and need none.
    pub fn as_root(&self, command: &str) -> String {
        if self.has("/usr/bin/sudo") { format!("sudo {command}") } else { command.into() }
    }
}
