//! The time and an alarm, from two CMSDK timers. Each counts down, and runs on in sleep.

use core::time::Duration;

use hip_wire::Instant;

use super::register::Register;

const COUNTER_CTRL: Register = Register::at(0x4000_0000);
const COUNTER_VALUE: Register = Register::at(0x4000_0004);
const COUNTER_RELOAD: Register = Register::at(0x4000_0008);
const ALARM_CTRL: Register = Register::at(0x4000_1000);
const ALARM_RELOAD: Register = Register::at(0x4000_1008);
const ALARM_INTCLEAR: Register = Register::at(0x4000_100c);
const ENABLE: u32 = 1 << 0;
const INTERRUPT_ENABLE: u32 = 1 << 3;
pub(super) const INTERRUPT: u32 = 9;

const TICKS_PER_MICROSECOND: u32 = 25;
/// The counter wraps after 171 seconds, and must be read before it has.
const MAX_SLEEP: Duration = Duration::from_secs(60);

pub struct Clock {
    ticks: u64,
    last_value: u32,
}

impl Clock {
    pub(super) fn start() -> Self {
        COUNTER_RELOAD.write(u32::MAX);
        COUNTER_CTRL.write(ENABLE);
        Self { ticks: 0, last_value: COUNTER_VALUE.read() }
    }

    pub fn now(&mut self) -> Instant {
        let value = COUNTER_VALUE.read();
        self.ticks += u64::from(self.last_value.wrapping_sub(value));
        self.last_value = value;
        Instant::ZERO + Duration::from_micros(self.ticks / u64::from(TICKS_PER_MICROSECOND))
    }

    /// Returns whether the deadline is still to come.
    pub(super) fn set_alarm(&mut self, deadline: Option<Instant>) -> bool {
        let delay = deadline.map_or(MAX_SLEEP, |at| (at - self.now()).min(MAX_SLEEP));
        if !delay.is_zero() {
            ALARM_RELOAD.write((delay.as_micros() as u32 + 1) * TICKS_PER_MICROSECOND);
            ALARM_CTRL.write(ENABLE | INTERRUPT_ENABLE);
        }
        !delay.is_zero()
    }

    pub(super) fn clear_alarm(&self) {
        ALARM_CTRL.write(0);
        ALARM_INTCLEAR.write(1);
    }
}
