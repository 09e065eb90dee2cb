from . import models as models
from .errors import FitWarning as FitWarning
from .errors import InputError as InputError
from .models.model import Model as Model
from .recordings.recording import Recording as Recording
from .recordings.recording import Sweep as Sweep
from .simulation.protocols import S1S2 as S1S2
from .simulation.protocols import Clamp as Clamp
from .simulation.protocols import Pacing as Pacing
from .simulation.protocols import Pulse as Pulse
from .simulation.protocols import Stimuli as Stimuli
from .simulation.simulate import Trace as Trace
from .simulation.simulate import simulate as simulate
from .simulation.solver import Solver as Solver

__version__: str
