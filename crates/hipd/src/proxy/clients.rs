//! A bound on the local sockets that peers make us hold, of which none may take more than a quarter.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hip_wire::Hit;
use tokio::task::AbortHandle;

const PER_PEER: usize = 256;
const TOTAL: usize = 4 * PER_PEER;

/// The tasks of all exposed ports of one protocol, the oldest first.
#[derive(Clone, Default)]
pub(super) struct Clients(Arc<Mutex<VecDeque<(Hit, AbortHandle)>>>);

impl Clients {
    pub(super) fn has_room(&self, peer: Hit) -> bool {
        in_the_way(&self.running(), peer).is_none()
    }

    /// Ends an older task if there is no room.
    pub(super) fn add(&self, peer: Hit, task: AbortHandle) {
        let mut tasks = self.running();
        if let Some((_, older)) = in_the_way(&tasks, peer).and_then(|index| tasks.remove(index)) {
            older.abort();
        }
        tasks.push_back((peer, task));
    }

    fn running(&self) -> MutexGuard<'_, VecDeque<(Hit, AbortHandle)>> {
        let mut tasks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        tasks.retain(|(_, task)| !task.is_finished());
        tasks
    }
}

fn in_the_way(tasks: &VecDeque<(Hit, AbortHandle)>, peer: Hit) -> Option<usize> {
    if tasks.iter().filter(|(owner, _)| *owner == peer).count() >= PER_PEER {
        return tasks.iter().position(|(owner, _)| *owner == peer);
    }
    (tasks.len() >= TOTAL).then_some(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_peer_with_too_many_loses_its_own_oldest_and_leaves_room_for_others() {
        let [quiet, greedy] = [1, 2].map(|byte| Hit::from_octets([byte; 16]));
        let (clients, mut tasks) = (Clients::default(), Vec::new());
        for peer in [quiet].into_iter().chain([greedy; PER_PEER + 1]) {
            tasks.push(tokio::spawn(std::future::pending::<()>()));
            clients.add(peer, tasks.last().unwrap().abort_handle());
        }
        assert!(tasks.remove(1).await.unwrap_err().is_cancelled());
        assert!(!tasks.iter().any(|task| task.is_finished()));
        assert!(clients.has_room(quiet) && !clients.has_room(greedy));
    }
}
