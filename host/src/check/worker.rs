//! The check's child process. It loads one plugin and the reference backend, and runs the cases that the parent
//! requests.

use super::case::Case;
use super::contract::{self, PROMISES, Promise, Scope, Subject};
use super::data::generator;
use super::message::{Job, Planned, Ran, line};
use super::remote::{self, Deadline};
use super::report::{Failure, FailureKind, Outcome};
use super::trial::{Round, Stop, answers};
use crate::ggml::runtime::on_abort;
use crate::os::become_child;
use crate::os::exit_now;
use crate::{BufferType, Core, Device, Error, Host, LoadOptions, Probe, Result, Stream};
use ggml_backend_cpu_ref::ReferenceBackend;
use std::collections::BTreeSet;
use std::ffi::c_char;
use std::io::{self, BufRead, BufReader, Write};
use std::sync::{Arc, Mutex};

struct Worker {
    device: Device,
    is_remote: bool,
    stream: Stream,
    reference: Stream,
    seed: u64,
    cases: Vec<Case>,
    plan: Vec<(Task, BufferType)>,
    /// The latest case's index and expected outputs, cached for its other buffer types and thread counts.
    known: Option<(usize, Vec<Round>)>,
}

#[derive(Clone, Copy)]
enum Task {
    Promise(&'static Promise),
    Case { index: usize, threads: Option<usize> },
}

pub fn serve(offered: &LoadOptions) -> ! {
    if let Err(error) = converse(offered) {
        eprintln!("{} is set, but no check is talking to this process: {error}", super::child::MARK);
    }
    std::process::exit(1)
}

fn converse(offered: &LoadOptions) -> io::Result<()> {
    let channel = become_child()?;
    let mut requests = BufReader::new(channel.try_clone()?).lines();
    let channel = Mutex::new(channel);
    let send = |message: Vec<u8>| channel.lock().expect("writing does not panic").write_all(&message);
    let send_last = |message| exit_now(send(message).is_err().into());
    let job: Job = serde_json::from_str(&requests.next().transpose()?.unwrap_or_default())?;
    let deadline = Deadline { server: job.server.as_deref(), timeout: job.server_timeout };

    let refuse = |error: Error| send_last(line(&Err::<(), _>(error.to_string())));
    let worker = load(&job, offered).and_then(|host| deadline.watch(refuse, || Worker::new(&job, &host)));
    send(line(&worker.as_ref().map(Worker::describe).map_err(Error::to_string)))?;
    let Ok(mut worker) = worker else { return Ok(()) };

    let time_out = |error: Error| send_last(line(&Ran::failed(Failure::new(FailureKind::TimedOut, error.to_string()))));
    for index in requests {
        let index = serde_json::from_str(&index?)?;
        // Compute the expected outputs first, so that the time does not count against the server's timeout.
        if worker.is_remote {
            worker.prepare(index);
        }
        send(line(&deadline.watch(time_out, || worker.run(index))))?;
    }
    Ok(())
}

fn load(job: &Job, offered: &LoadOptions) -> Result<Arc<Host>> {
    let mut options = LoadOptions::new().default_places(false).core(&job.core).probe(Probe::Off);
    options.on_core = Some(abort_quietly);
    options.pass_over = Some(job.pass_over.clone());
    (options.rpc, options.timeout) = (Vec::from_iter(job.server.clone()), job.server_timeout);
    if job.is_isolated {
        // The bridge leaves out the devices that the probe drops, so only the same probe gives the same indices.
        options = options.isolate("*").probe(offered.probe.clone());
        options.admit_wrong = true;
    }
    let built_in = offered.built_ins.iter().find(|(name, _)| job.plugin == *format!("built-in:{name}"));
    let (host, _) = remote::load(&match built_in {
        Some((name, entry_points)) => options.built_in(name, *entry_points),
        None => options.plugin(&job.plugin),
    })?;
    Ok(host)
}

impl Worker {
    fn new(job: &Job, host: &Host) -> Result<Self> {
        let Some(device) = host.registered_devices().into_iter().nth(job.device) else {
            let reason = host.report().plugins.into_iter().find_map(|plugin| plugin.reason);
            return Err(Error::backend(job.plugin.to_string_lossy(), reason.unwrap_or("its device is gone".into())));
        };
        let reference = host.register(ggml_plugin_sdk::entry_points::<ReferenceBackend>())?.devices()?[0].stream()?;
        let (stream, cases) = (device.stream()?, super::cases::all(device.core(), job.full));
        let plan = plan(&stream, &cases)?;
        Ok(Self {
            device,
            is_remote: job.server.is_some(),
            stream,
            reference,
            seed: job.seed,
            cases,
            plan,
            known: None,
        })
    }

    fn describe(&self) -> Vec<Planned> {
        let describe = |(task, buffer_type): &(Task, BufferType)| {
            let (op, parameters, threads) = match *task {
                Task::Promise(promise) => (contract::OP, promise.name, None),
                Task::Case { index, threads } => (&*self.cases[index].op, &*self.cases[index].parameters, threads),
            };
            let threads = threads.map(|threads| format!(",threads={threads}")).unwrap_or_default();
            let parameters = format!("{parameters},buffer={}{threads}", buffer_type.name());
            Planned { op: op.into(), parameters, buffer_type: buffer_type.name().into() }
        };
        self.plan.iter().map(describe).collect()
    }

    /// Caches a case's expected outputs before [`run`](Self::run). An error is ignored here, because `run` hits it
    /// again and reports it.
    fn prepare(&mut self, planned: usize) {
        if let Task::Case { index, .. } = self.plan[planned].0
            && self.known.as_ref().is_none_or(|(known, _)| *known != index)
        {
            self.known = answers(&self.cases[index], &self.reference, self.seed).ok().map(|rounds| (index, rounds));
        }
    }

    fn run(&mut self, planned: usize) -> Option<Ran> {
        let ((task, buffer_type), mut repacked) = (self.plan[planned].clone(), BTreeSet::new());
        let result = match task {
            Task::Promise(promise) => (promise.verify)(&mut Subject {
                device: &self.device,
                is_remote: self.is_remote,
                buffer_type: &buffer_type,
                reference: &self.reference,
                rng: generator(self.seed, promise.name),
            }),
            Task::Case { index, threads } => self.run_case(index, threads, &buffer_type, &mut repacked),
        };
        let outcome = match result {
            Ok(()) => Outcome::Passed,
            Err(Stop::NotApplicable) => return None,
            Err(Stop::Unsupported(reason)) => Outcome::Unsupported { reason },
            Err(Stop::Failed(failure)) => Outcome::Failed(failure),
        };
        Some(Ran { outcome, repacked })
    }

    fn run_case(
        &mut self,
        index: usize,
        threads: Option<usize>,
        buffer_type: &BufferType,
        repacked_types: &mut BTreeSet<String>,
    ) -> Result<(), Stop> {
        let case = &self.cases[index];
        let built = match case.build(self.device.core()) {
            Err(Error::Unsupported { .. }) if buffer_type.is_extra() => return Err(Stop::NotApplicable),
            built => built?,
        };
        let repacked = built.plan(&self.device, buffer_type)?;
        repacked_types.extend(repacked.iter().map(|weights| weights.ty().to_string()));
        let guards = built.allocate(&self.device, buffer_type, &repacked)?;
        let rounds = match self.known.take().filter(|(known, _)| *known == index) {
            Some((_, rounds)) => rounds,
            None => answers(case, &self.reference, self.seed)?,
        };
        threads.map(|threads| self.stream.set_threads(threads)).transpose()?;
        built.verify(case, &self.stream, &guards, &self.known.insert((index, rounds)).1)
    }
}

fn plan(stream: &Stream, cases: &[Case]) -> Result<Vec<(Task, BufferType)>> {
    let device = stream.device();
    let (default, mut plan) = (device.buffer_type()?, Vec::new());
    let mut buffer_types = vec![default.clone()];
    buffer_types.extend(device.host_buffer_type()?.filter(|host| *host != default));
    buffer_types.extend(device.extra_buffer_types()?);
    for promise in PROMISES {
        let applies = |buffer_type: &&BufferType| match promise.scope {
            Scope::Default => **buffer_type == default,
            Scope::Plain => !buffer_type.is_extra(),
            Scope::Every => true,
        };
        plan.extend(buffer_types.iter().filter(applies).map(|chosen| (Task::Promise(promise), chosen.clone())));
    }

    let mut computable = Vec::new();
    for buffer_type in buffer_types {
        if buffer_type.is_extra() || device.supports_buffer_type(&buffer_type)? {
            computable.push(buffer_type);
        }
    }
    let has_threads = stream.set_threads(1)?;
    for (index, case) in cases.iter().enumerate() {
        let counts = if has_threads { case.threads.iter().copied().map(Some).collect() } else { vec![None] };
        for buffer_type in &computable {
            plan.extend(counts.iter().map(|&threads| (Task::Case { index, threads }, buffer_type.clone())));
        }
    }
    Ok(plan)
}

fn abort_quietly(core: &'static Core) {
    /// # Safety
    /// `message` must be NULL or a NUL-terminated string.
    unsafe extern "C" fn print(message: *const c_char) {
        // SAFETY: ggml passes its abort callback a NUL-terminated message.
        let _ = writeln!(io::stderr(), "{}", unsafe { crate::ggml::runtime::text(message) }.unwrap_or_default());
    }

    on_abort(core, print);
}
