from tests.support.work_rig import repo as repo
from tests.support.work_rig import rig as rig
