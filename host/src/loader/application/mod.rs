//! What it takes to stand in for an application's own loader without losing anything that it would load.

mod imports;
mod reach;
mod stock_search;

pub use imports::modules_loaded_so_far;
pub use reach::Obstacle;
pub use stock_search::files_that_stock_opens;
