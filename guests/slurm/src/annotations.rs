//! What a pod asks for in its annotations: Davit's own, and those of interLink's Slurm plug-in.

use davit_sdk::*;

use crate::flags;
use crate::options::{ALLOWABLE, Options};

const OWN: &str = "slurm.davit.dev/";
const INTERLINK: &str = "slurm-job.vk.io/";

#[derive(Default)]
pub struct Annotations {
    pub flavour: Option<String>,
    /// For sbatch.
    pub flags: Vec<String>,
    pub has_tasks: bool,
    /// Set if mpiexec is to start the tasks, and not srun.
    pub mpiexec_options: Option<Vec<String>>,
    pub image_root: String,
    pub pre_exec: String,
    pub apptainer_options: Vec<String>,
}

impl Annotations {
    pub fn read(workload: &Workload, options: &Options) -> Result<Self> {
        let mut read = Self::default();
        for (key, value) in workload.annotations.iter().filter(|(_, value)| !value.trim().is_empty()) {
            read.add(key, value, options).map_err(|error| error.context(format!("annotation {key}")))?;
        }
        Ok(read)
    }

    fn add(&mut self, key: &str, value: &str, options: &Options) -> Result<()> {
        let allow = |name: &str| match options.lists("allow-annotations", name) {
            true => Ok(()),
            false => {
                Err(Error::invalid(format!("it is off until the node's setting `allow-annotations` lists `{name}`")))
            }
        };
        match key.strip_prefix(OWN) {
            Some("flavour") => self.flavour = Some(value.into()),
            Some(name @ ("tasks" | "nodes")) => {
                allow("tasks")?;
                let count = value.trim().parse::<u32>().ok().filter(|count| *count > 0);
                let count = count.ok_or_else(|| Error::invalid(format!("{value:?} is not a number above 0")))?;
                self.flags.push(format!("--{}={count}", if name == "tasks" { "ntasks" } else { name }));
                self.has_tasks = true;
            }
            Some(_) => return Err(Error::invalid("there is no such annotation; use flavour, tasks or nodes")),
            None => {}
        }
        let Some(name) = key.strip_prefix(INTERLINK) else { return Ok(()) };
        if !ALLOWABLE[1..].contains(&name) {
            return Err(Error::unsupported(format!(
                "of interLink's annotations, these work: {}",
                ALLOWABLE[1..].join(", ")
            )));
        }
        allow(name)?;
        match name {
            "flavor" => self.flavour = Some(value.into()),
            "flags" => self.add_flags(value, options)?,
            "image-root" => self.image_root = value.trim().into(),
            "pre-exec" => self.pre_exec = value.replace("\r\n", "\n"),
            "mpi-flags" => {
                self.has_tasks = true;
                self.mpiexec_options =
                    (!value.trim().eq_ignore_ascii_case("true")).then(|| flags::words(value)).transpose()?;
            }
            _ => self.apptainer_options.extend(flags::words(value)?),
        }
        Ok(())
    }

    fn add_flags(&mut self, text: &str, options: &Options) -> Result<()> {
        for option in flags::parse(text)? {
            let name = flags::name(&option);
            if !options.lists("allow-flags", name) {
                return Err(Error::invalid(format!("--{name} is off until the node's setting `allow-flags` lists it")));
            }
            self.flags.push(option);
        }
        Ok(())
    }
}
