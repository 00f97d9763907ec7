//! `hooklog backup`

use super::upkeep::{self, LOCK_PATIENCE, describe_damage, describe_log, with_progress};
use crate::cursors::Undelivered;
use crate::log::upkeep::{Backup, snapshot};
use crate::log::{Access, Damage, DataLock, Disk, Folder, Manifest, OfflineLog};
use crate::{config, cursors};
use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

/// Each attempt copies only what the last one did not.
const MAX_ATTEMPTS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// A new or empty folder, or an earlier backup to bring up to date. To restore, make it a server's data_dir
    #[arg(value_name = "DIR")]
    target: PathBuf,
}

pub fn run(config: Option<&Path>, Args { target }: Args) -> anyhow::Result<ExitCode> {
    let data_dir = &config::data_dir(config)?;
    let source = OfflineLog::files(data_dir)?;
    let log_copy = Folder::of_log(&target);
    ensure!(
        is_empty_or_backup(&target, data_dir),
        "{} is not empty, and is not a backup; name a new folder",
        target.display()
    );
    log_copy.create().with_context(|| format!("cannot create {}", target.display()))?;
    let _lock = DataLock::exclusive(&target, Duration::ZERO)?;
    let mut backup =
        Backup::begin(&source, &log_copy).with_context(|| format!("cannot update {}", target.display()))?;

    let outcome = copy_all(data_dir, &source, &mut backup, &target);
    let (manifest, damage) = match outcome {
        Err(error) if backup.is_update() => return Err(error.context(format!("{} was not updated", target.display()))),
        Err(error) => {
            _ = std::fs::remove_dir_all(log_copy.path());
            _ = std::fs::remove_dir_all(target.join(cursors::FOLDER_NAME));
            return Err(error.context(format!("no backup was made in {}", target.display())));
        }
        Ok(copied) => copied,
    };
    damage.iter().for_each(|damage| eprintln!("{}", describe_damage(data_dir, damage)));
    let target = target.display();
    let log = describe_log(&manifest);
    match (backup.is_update(), damage.is_empty()) {
        (false, true) => writeln!(io::stdout(), "copied and verified {log}, to {target}")?,
        (true, true) => {
            writeln!(io::stdout(), "updated {target} to {log}; copied and verified {}", ByteSize(backup.copied_bytes))?
        }
        (false, false) => bail!("the log is damaged, and so is its copy in {target}; keep your earlier backups"),
        (true, false) => bail!("the log is damaged, so the backup in {target} was left as it was"),
    }
    Ok(ExitCode::SUCCESS)
}

/// A data folder that a server has run on has an index too, and is no longer a backup.
fn is_empty_or_backup(target: &Path, data_dir: &Path) -> bool {
    let mut names = Folder::at(target.to_owned()).list().unwrap_or_default();
    // A file system's own root has this folder.
    names.retain(|name| name != "lost+found");
    let is_backup = names.iter().all(|name| name == "log" || name == cursors::FOLDER_NAME)
        && !matches!(Manifest::load(&Folder::of_log(target)), Ok(None))
        && target.canonicalize().ok() != data_dir.canonicalize().ok();
    names.is_empty() || is_backup
}

fn copy_all(
    data_dir: &Path,
    source: &Arc<dyn Disk>,
    backup: &mut Backup,
    target: &Path,
) -> anyhow::Result<(Manifest, Vec<Damage>)> {
    let server = upkeep::server_if_up(data_dir)?;
    let current_manifest = || -> anyhow::Result<Manifest> {
        Ok(match &server {
            Some(server) => snapshot(source, server.status()?.durable_offset)?,
            None => OfflineLog::open(data_dir, Access::Read, LOCK_PATIENCE)?.recovered.manifest,
        })
    };
    // The cursors are read first, so that none is ahead of the log.
    let read_state = || anyhow::Ok((SmallFiles::read(&data_dir.join(cursors::FOLDER_NAME))?, current_manifest()?));
    let (mut cursors, mut manifest) = read_state()?;
    for _ in 0..MAX_ATTEMPTS {
        let damage = with_progress(&backup.missing(&manifest), |workers| backup.copy(&manifest, workers))?;
        if !damage.iter().any(|damage| upkeep::was_replaced(&**source, damage)) {
            if damage.is_empty() || !backup.is_update() {
                backup.finish(&manifest)?;
                cursors.write(&target.join(cursors::FOLDER_NAME))?;
            }
            return Ok((manifest, damage));
        }
        // Keeping the same end lets the copy finish on a busy server, whose newest segments are always being compacted.
        let mut later = current_manifest()?;
        later.cut_after(manifest.next_offset - 1);
        if later.retained_from == manifest.retained_from {
            manifest = later;
        } else {
            (cursors, manifest) = read_state()?;
        }
    }
    bail!("retention removes segments faster than they are copied; back up to a faster disk, or retain more")
}

/// The contents of a folder of cursors.
#[derive(Default)]
struct SmallFiles {
    files: BTreeMap<String, Vec<u8>>,
    folders: Vec<(String, SmallFiles)>,
}

impl SmallFiles {
    /// Each file is replaced atomically, so it is whole whenever it is read. One may be removed meanwhile.
    fn read(path: &Path) -> io::Result<Self> {
        let mut found = Self::default();
        if !path.try_exists()? {
            return Ok(found);
        }
        let folder = Folder::at(path.to_owned());
        // A destination saves a dead letter before the cursor that passes it, so they are read the other way round.
        let mut names = folder.list()?;
        names.retain(|name| !name.ends_with(".tmp") && name != Undelivered::FOLDER_NAME);
        // Likewise, it archives dispositions before the cursor drops them. Their folder sorts after the cursors'.
        names.sort();
        names.push(Undelivered::FOLDER_NAME.to_owned());
        for name in names {
            match folder.read(&name) {
                Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
                    found.folders.push((name.clone(), Self::read(&path.join(name))?));
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                bytes => _ = found.files.insert(name, bytes?),
            }
        }
        Ok(found)
    }

    /// Leaves `path` with these files and no others.
    fn write(&self, path: &Path) -> io::Result<()> {
        let folder = Folder::at(path.to_owned());
        folder.create()?;
        // The dead letters come first, as when a destination saves them.
        self.folders.iter().rev().try_for_each(|(name, contents)| contents.write(&path.join(name)))?;
        for (name, bytes) in
            self.files.iter().filter(|&(name, bytes)| !folder.read(name).is_ok_and(|old| old == *bytes))
        {
            let draft = format!("{name}.tmp");
            folder.write(&draft, bytes)?;
            folder.sync(&draft)?;
            folder.rename(&draft, name)?;
        }
        let is_kept =
            |name: &String| self.files.contains_key(name) || self.folders.iter().any(|(kept, _)| kept == name);
        for gone in folder.list()?.iter().filter(|name| !is_kept(name)).map(|name| path.join(name)) {
            if gone.is_dir() { std::fs::remove_dir_all(gone)? } else { std::fs::remove_file(gone)? }
        }
        folder.sync_folder()
    }
}
