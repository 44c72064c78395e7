import gc
import os

from hypothesis import HealthCheck, settings

# Each test process has one core, on which idle BLAS threads would spin. NumPy reads these on import.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
gc.set_threshold(50_000)  # Numba and the libraries keep many objects, which make each collection slow

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
