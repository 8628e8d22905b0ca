//! Which of our backends the measurements speak for.

use super::{Contestant, Role};
use crate::app::bench::CLEAR_LEAD;
use crate::app::bench::replica::Speed;

pub struct Choice<'a> {
    /// Those of ours that the application should get, the CPU first.
    pub winners: Vec<&'a Contestant>,
    /// The application's own backend, and the best winner that takes its place. They are the same if there is none.
    pub before: &'a Contestant,
    pub after: &'a Contestant,
    /// The application's own GPU, if it has one.
    pub stock_gpu: Option<&'a Contestant>,
}

impl<'a> Choice<'a> {
    /// `contestants` must include the application's CPU, with a speed.
    pub fn among(contestants: &'a [Contestant]) -> Self {
        let sound = |role| contestants.iter().find(|it| it.role == role && it.fault.is_none());
        let (stock_cpu, stock_gpu) = (sound(Role::StockCpu).expect("it was measured"), sound(Role::StockGpu));
        let cpu = sound(Role::OurCpu).filter(|ours| ours.beats(stock_cpu));
        let holds_model = |gpu: &Contestant| gpu.ready.as_ref().is_some_and(|ready| ready.fits);
        let to_beat = [Some(stock_cpu), cpu, stock_gpu];
        let gpu =
            sound(Role::OurGpu).filter(|ours| holds_model(ours) && to_beat.iter().flatten().all(|it| ours.beats(it)));
        let in_use = stock_gpu.unwrap_or(stock_cpu);
        let (before, after) = match (gpu, cpu) {
            (Some(gpu), _) => (in_use, gpu),
            (None, Some(cpu)) => (stock_cpu, cpu),
            (None, None) => (in_use, in_use),
        };
        Self { winners: cpu.into_iter().chain(gpu).collect(), before, after, stock_gpu }
    }

    /// The speeds after, divided by those before.
    pub fn speedup(&self) -> Speed {
        self.after.relative_to(self.before)
    }
}

impl Contestant {
    /// Its speeds divided by the other's. They are 0 if either has none.
    pub fn relative_to(&self, other: &Self) -> Speed {
        let ratio = |part: fn(Speed) -> f64| self.speed.zip(other.speed).map_or(0.0, |(a, b)| part(a) / part(b));
        Speed { prompt: ratio(|speed| speed.prompt), generation: ratio(|speed| speed.generation) }
    }

    /// Whether it is clearly faster at prompts or at generation, and not clearly slower at the other.
    pub fn beats(&self, other: &Self) -> bool {
        let Speed { prompt, generation } = self.relative_to(other);
        prompt.max(generation) >= CLEAR_LEAD && prompt.min(generation) > 1.0 / CLEAR_LEAD
    }
}

#[cfg(test)]
mod tests {
    use super::super::child::Ready;
    use super::Role::{OurCpu, OurGpu, StockCpu, StockGpu};
    use super::*;

    fn measured(role: Role, prompt: f64, generation: f64) -> Contestant {
        let mut contestant = Contestant::new(role, Default::default());
        contestant.speed = Some(Speed { prompt, generation });
        contestant.ready = Some(Ready { fits: true, ..Ready::default() });
        contestant
    }

    /// The winners and the prompt's speedup, against a stock CPU with speeds of 1.
    fn chosen<const N: usize>(others: [Contestant; N]) -> (Vec<Role>, f64) {
        let contestants = Vec::from_iter([measured(StockCpu, 1.0, 1.0)].into_iter().chain(others));
        let choice = Choice::among(&contestants);
        (choice.winners.iter().map(|winner| winner.role).collect(), choice.speedup().prompt)
    }

    #[test]
    fn noise_is_no_gain_and_a_gain_does_not_excuse_a_loss() {
        assert_eq!(chosen([measured(OurCpu, 2.0, 0.99)]), (vec![OurCpu], 2.0));
        assert_eq!(chosen([measured(OurCpu, 1.03, 1.04)]), (vec![], 1.0));
        assert_eq!(chosen([measured(OurCpu, 3.0, 0.9)]), (vec![], 1.0));
    }

    #[test]
    fn our_gpu_must_hold_the_model_and_beat_everything_else() {
        let cpu = || measured(OurCpu, 2.0, 2.0);
        assert_eq!(chosen([cpu(), measured(OurGpu, 9.0, 3.0)]), (vec![OurCpu, OurGpu], 9.0));
        assert_eq!(chosen([cpu(), measured(OurGpu, 9.0, 1.5)]), (vec![OurCpu], 2.0));
        assert_eq!(chosen([measured(StockGpu, 10.0, 3.0), measured(OurGpu, 9.0, 3.0)]), (vec![], 1.0));
        assert_eq!(chosen([measured(StockGpu, 3.0, 3.0), measured(OurGpu, 9.0, 3.0)]), (vec![OurGpu], 3.0));
        let mut small = measured(OurGpu, 9.0, 3.0);
        small.ready = small.ready.map(|ready| Ready { fits: false, ..ready });
        assert_eq!(chosen([small]), (vec![], 1.0));
    }
}
