"""The Moving Points Algorithm in JAX: a classifier trained by moving the points of its boundary."""

from jaxmpa import datasets, perceptron
from jaxmpa.batch import fit_batch
from jaxmpa.config import Config
from jaxmpa.geometry import Plane, displacement, hyperplane
from jaxmpa.prediction import accuracy, decision_function, predict
from jaxmpa.problem import State
from jaxmpa.result import Fit, History
from jaxmpa.rules.paper import move_point
from jaxmpa.status import FitWarning, Status
from jaxmpa.training import fit, init, train_epoch
