//! Folders of small, checksummed JSON files, one for each consumer, destination or other name.

use crate::log::{Disk, Folder, json_file};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io;
use std::path::{Path, PathBuf};

/// In the data folder.
pub const FOLDER_NAME: &str = "cursors";
const LABEL: &str = "hooklog-state-1";
const SUFFIX: &str = ".state";

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("{} is damaged or from a newer hooklog; restore it from a backup, or delete it to start over", .0.display())]
    Damaged(PathBuf),
    #[error("cannot use {}: {error}", .path.display())]
    Io { path: PathBuf, error: io::Error },
}

/// One kind of state, in a file for each name. Every call blocks, and a name must have one writer at a time.
#[derive(Clone, Debug)]
pub struct StateFolder {
    folder: Folder,
}

impl StateFolder {
    /// The folder is created by the first save.
    pub fn new(data_dir: &Path, kind: &str) -> Self {
        Self::at(data_dir.join(FOLDER_NAME).join(kind))
    }

    /// For state that is no cursor, and that a backup should leave out.
    pub fn at(path: PathBuf) -> Self {
        Self { folder: Folder::at(path) }
    }

    /// In order.
    pub fn names(&self) -> Result<Vec<String>, StateError> {
        let files = self.if_present("", self.folder.list())?.unwrap_or_default();
        let mut names = Vec::from_iter(files.iter().filter_map(|file| file.strip_suffix(SUFFIX)).map(str::to_owned));
        names.sort_unstable();
        Ok(names)
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StateError> {
        let file = file_name(name);
        let decode = |bytes: Vec<u8>| json_file::decode(LABEL, &bytes);
        let bytes = self.if_present(&file, self.folder.read(&file))?;
        bytes.map(|bytes| decode(bytes).ok_or_else(|| StateError::Damaged(self.folder.path().join(&file)))).transpose()
    }

    pub fn load_all<T: DeserializeOwned>(&self) -> Result<Vec<(String, T)>, StateError> {
        let load = |name: String| Ok(self.load(&name)?.map(|state| (name, state)));
        self.names()?.into_iter().filter_map(|name| load(name).transpose()).collect()
    }

    /// After an error, either version may be the one on disk.
    pub fn save<T: Serialize>(&self, name: &str, state: &T) -> Result<(), StateError> {
        let file = file_name(name);
        let save = || {
            if !self.folder.path().join(&file).exists() {
                self.folder.create()?;
            }
            json_file::replace(&self.folder, &file, LABEL, state)
        };
        save().map_err(|error| self.failed(&file, error))
    }

    /// Whether there was such a file.
    pub fn remove(&self, name: &str) -> Result<bool, StateError> {
        let file = file_name(name);
        Ok(self.if_present(&file, self.folder.remove(&file).and_then(|()| self.folder.sync_folder()))?.is_some())
    }

    fn if_present<T>(&self, file: &str, result: io::Result<T>) -> Result<Option<T>, StateError> {
        match result {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(|error| self.failed(file, error)),
        }
    }

    fn failed(&self, file: &str, error: io::Error) -> StateError {
        StateError::Io { path: self.folder.path().join(file), error }
    }
}

fn file_name(name: &str) -> String {
    assert!(!name.contains('/'), "names are checked where they come in");
    format!("{name}{SUFFIX}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_is_saved_listed_and_removed() {
        let data_dir = tempfile::tempdir().unwrap();
        let states = StateFolder::new(data_dir.path(), "things");
        assert_eq!(states.load_all::<u64>().unwrap(), []);
        for (name, state) in [("b", 1), ("a", 2), ("b", 3)] {
            states.save(name, &state).unwrap();
        }
        assert_eq!(states.load_all::<u64>().unwrap(), [("a".into(), 2), ("b".into(), 3)]);
        assert_eq!([states.remove("a").unwrap(), states.remove("a").unwrap()], [true, false]);
        assert_eq!(states.load::<u64>("a").unwrap(), None);
    }

    #[test]
    fn no_changed_or_missing_byte_passes() {
        let data_dir = tempfile::tempdir().unwrap();
        let states = StateFolder::new(data_dir.path(), "x");
        let file = data_dir.path().join("cursors/x/a.state");
        states.save("a", &12345).unwrap();
        let whole = std::fs::read(&file).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for bytes in [&flipped[..], &whole[..at]] {
                std::fs::write(&file, bytes).unwrap();
                assert!(matches!(states.load::<u64>("a"), Err(StateError::Damaged(_))), "at byte {at}");
            }
        }
    }
}
