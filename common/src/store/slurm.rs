//! What `twinset slurm` leaves for its coordinator job, and what that job reports. The coordinator defines both.

use serde::{Serialize, de::DeserializeOwned};

use super::{Result, Store, absent_if_damaged, to_json};
use crate::StudyId;

impl Store {
    pub fn put_slurm_order(&self, id: StudyId, order: &impl Serialize) -> Result<()> {
        self.put(&format!("slurm/orders/{id}"), to_json(order)?)
    }

    pub fn slurm_order<T: DeserializeOwned>(&self, id: StudyId) -> Result<Option<T>> {
        absent_if_damaged(self.get_json(&format!("slurm/orders/{id}")))
    }

    pub fn slurm_orders<T: DeserializeOwned>(&self) -> Result<Vec<(StudyId, T)>> {
        let read = |id| self.slurm_order(id).map(|order| Some((id, order?))).transpose();
        self.study_ids("slurm/orders")?.into_iter().filter_map(read).collect()
    }

    pub fn remove_slurm_order(&self, id: StudyId) -> Result<()> {
        self.delete(&format!("slurm/orders/{id}"))
    }

    pub fn put_slurm_report(&self, report: &impl Serialize) -> Result<()> {
        self.put("slurm/report", to_json(report)?)
    }

    pub fn slurm_report<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        absent_if_damaged(self.get_json("slurm/report"))
    }
}
