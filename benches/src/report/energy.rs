//! The processor packages' energy counters (RAPL), where the machine has them.

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) const POWERCAP: &str = "/sys/class/powercap";

/// Each package with its reading at the start.
pub(crate) struct Meter(Vec<(PathBuf, f64)>);

fn microjoules(package: &Path, file: &str) -> Option<f64> {
    fs::read_to_string(package.join(file)).ok()?.trim().parse().ok()
}

impl Meter {
    pub(crate) fn start(root: impl AsRef<Path>) -> Option<Self> {
        // Cores and memory have counters of their own, and a package may show a second time as "mmio".
        let is_package = |zone: &PathBuf| {
            !zone.to_string_lossy().contains("mmio")
                && fs::read_to_string(zone.join("name"))
                    .is_ok_and(|name| name.starts_with("package"))
        };
        let packages =
            fs::read_dir(root).ok()?.flatten().map(|zone| zone.path()).filter(is_package);
        let readings: Option<Vec<_>> = packages
            .map(|package| microjoules(&package, "energy_uj").map(|start| (package, start)))
            .collect();
        readings.filter(|readings| !readings.is_empty()).map(Self)
    }

    pub(crate) fn joules(&self) -> Option<f64> {
        let used = |(package, start): &(PathBuf, f64)| {
            Some(
                (microjoules(package, "energy_uj")? - start)
                    .rem_euclid(microjoules(package, "max_energy_range_uj")?)
                    / 1e6,
            )
        };
        self.0.iter().map(used).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_alone_are_summed_across_an_overflow() {
        let root = tempfile::tempdir().unwrap();
        assert!(Meter::start(&root).is_none());
        let set = |zone: &str, name: &str, energy: &str| {
            fs::create_dir_all(root.path().join(zone)).unwrap();
            for (file, text) in
                [("name", name), ("energy_uj", energy), ("max_energy_range_uj", "10000000")]
            {
                fs::write(root.path().join(zone).join(file), format!("{text}\n")).unwrap();
            }
        };
        let zones = [
            ("intel-rapl:0", "package-0"),
            ("intel-rapl:0:0", "core"),
            ("intel-rapl:1", "package-1"),
        ];
        zones.iter().for_each(|(zone, name)| set(zone, name, "9000000"));
        let meter = Meter::start(&root).unwrap();
        zones.iter().for_each(|(zone, name)| set(zone, name, "2000000"));
        assert_eq!(meter.joules(), Some(6.0));
    }
}
