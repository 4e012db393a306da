//! A thread that sleeps between the jobs that it is given.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Scope, ScopedJoinHandle};

type Job<'scope> = Box<dyn FnOnce() + Send + 'scope>;

pub struct Worker<'scope> {
    jobs: Sender<Job<'scope>>,
    done: Receiver<()>,
    thread: ScopedJoinHandle<'scope, ()>,
}

impl<'scope> Worker<'scope> {
    pub fn start(scope: &'scope Scope<'scope, '_>) -> Self {
        let ((jobs, waiting), (finished, done)) = (channel::<Job>(), channel());
        let thread = scope.spawn(move || {
            for job in waiting {
                job();
                finished.send(()).unwrap();
            }
        });
        Self { jobs, done, thread }
    }

    /// Returns once the job is done.
    pub fn run(&self, job: impl FnOnce() + Send + 'scope) {
        self.jobs.send(Box::new(job)).unwrap();
        self.done.recv().expect("the worker panicked");
    }

    /// Returns once the thread has wholly ended, exit hooks included.
    pub fn end(self) {
        drop(self.jobs);
        self.thread.join().unwrap();
    }
}
