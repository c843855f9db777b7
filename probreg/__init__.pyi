from . import datasets as datasets
from . import families as families
from . import plot as plot
from .checks import diagnose as diagnose
from .comparison import compare as compare
from .comparison import f_test as f_test
from .data.tables import read_table as read_table
from .effects import bootstrap as bootstrap
from .effects import contrast as contrast
from .effects import explain as explain
from .effects import slope as slope
from .effects import solve as solve
from .formula.correlation import AR1 as AR1
from .model import Model as Model
from .priors import Flat as Flat
from .priors import Horseshoe as Horseshoe
from .priors import Lasso as Lasso
from .priors import Ridge as Ridge
from .priors import WeaklyInformative as WeaklyInformative
from .reporting import report as report
from .scoring import bayes_r2 as bayes_r2
from .scoring import loo as loo
from .storage import load_fit as load_fit
from .storage import save_fit as save_fit
from .support.errors import ProbregError as ProbregError
from .support.errors import ProbregWarning as ProbregWarning

__version__: str
