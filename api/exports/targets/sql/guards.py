"""Templates that give IEEE results on engines whose arithmetic raises errors, in PostgreSQL's syntax.

No operand and no result is NaN. A literal with an exponent is a double, and `9e999` is infinity or, where an
engine has none, the largest double. PostgreSQL evaluates the constant parts of a `CASE` while it plans, up
to the first condition that is constant and true, so each operand is tested before a call can fail on it.
"""

MAX_LOG = 709.7827  # just below the logarithm of the largest double
MIN_LOG = -745.0  # just above the logarithm of the largest number that rounds to zero
MAX_SUMMAND = 1e291  # adding a smaller magnitude to any double cannot overflow

_MAX_LOG, _MIN_LOG, _MAX_DOUBLE = f"{MAX_LOG}e0", f"{MIN_LOG}e0", "1.7976931348623157e308"
_MAX_ASINH = "710.4758e0"  # just below the argument at which `sinh` and `cosh` overflow
_HALF_EXP = "EXP($a / 2e0) / 2e0 * EXP($a / 2e0)"  # unlike `EXP($a)`, it is finite up to `_MAX_ASINH`
_HALF_INVERSE_EXP = _HALF_EXP.replace("$a", "-$a")
_SIGN_PRODUCT = "SIGN($a) * SIGN($b)"
_BOTH_FINITE = "ABS($a) < 9e999 AND ABS($b) < 9e999"
_SUM_FITS = f"ABS($a) < {_MAX_DOUBLE} - ABS($b)"
_POWER_SIGN = "CASE WHEN ATAN2($a, -1) < 0 AND $b = FLOOR($b) THEN POWER(-1e0, FLOOR($b)) ELSE 1e0 END"
_LOGARITHM = "CASE WHEN $a = 9e999 THEN $a WHEN $a > 0 THEN {}($a) WHEN $a = 0 THEN -9e999 END"
_HIGH_BITS = "(134217729e0 * $b - (134217729e0 * $b - $b))"  # Veltkamp's split: the first 26 bits of `$b`

GUARDED_TEMPLATES = {
    "add": f"""CASE WHEN {_BOTH_FINITE} AND (SIGN($a) <> SIGN($b) OR {_SUM_FITS}) THEN $a + $b
        WHEN $a > -$b THEN 9e999 WHEN $a < -$b THEN -9e999 END""",
    "subtract": f"""CASE WHEN {_BOTH_FINITE} AND (SIGN($a) = SIGN($b) OR {_SUM_FITS}) THEN $a - $b
        WHEN $a > $b THEN 9e999 WHEN $a < $b THEN -9e999 END""",
    "multiply": f"""CASE WHEN $a = 0 OR $b = 0 THEN CASE WHEN {_BOTH_FINITE} THEN $a * $b END
        WHEN ABS($a) = 9e999 OR ABS($b) = 9e999 OR LN(ABS($a)) + LN(ABS($b)) > {_MAX_LOG}
            THEN {_SIGN_PRODUCT} * 9e999
        WHEN LN(ABS($a)) + LN(ABS($b)) < {_MIN_LOG} THEN {_SIGN_PRODUCT} * 0e0 ELSE $a * $b END""",
    # `ATAN2` distinguishes the two zeros.
    "divide": f"""CASE WHEN $b = 0 THEN NULLIF(SIGN($a), 0) * SIGN(ATAN2($b, -1)) * 9e999
        WHEN ABS($b) = 9e999 THEN CASE WHEN ABS($a) < 9e999 THEN {_SIGN_PRODUCT} * 0e0 END
        WHEN $a = 0 THEN $a / $b
        WHEN ABS($a) = 9e999 OR LN(ABS($a)) - LN(ABS($b)) > {_MAX_LOG} THEN {_SIGN_PRODUCT} * 9e999
        WHEN LN(ABS($a)) - LN(ABS($b)) < {_MIN_LOG} THEN {_SIGN_PRODUCT} * 0e0 ELSE $a / $b END""",
    "power": f"""CASE WHEN $a = 1 OR $b = 0 THEN 1e0
        WHEN $a IS NULL OR $b IS NULL OR $a < 0 AND $a > -9e999 AND $b <> FLOOR($b) THEN NULL
        WHEN $a = -1 THEN POWER($a, FLOOR($b))
        WHEN ABS($a) < 9e999 AND ABS($b) < {_MAX_LOG} / NULLIF(ABS(LN(ABS(NULLIF($a, 0)))), 0)
            THEN POWER($a, $b)
        ELSE {_POWER_SIGN} * CASE WHEN SIGN(ABS($a) - 1) = SIGN($b) THEN 9e999 ELSE 0e0 END END""",
    "exp": f"CASE WHEN $a > {_MAX_LOG} THEN 9e999 WHEN $a < {_MIN_LOG} THEN 0e0 ELSE EXP($a) END",
    "sigmoid": f"CASE WHEN $a < -{_MAX_LOG} THEN 0e0 WHEN $a > 40 THEN 1e0 ELSE 1e0 / (1e0 + EXP(-$a)) END",
    "log": _LOGARITHM.format("LN"),
    "log10": _LOGARITHM.format("LOG10"),
    "sqrt": "CASE WHEN $a = 9e999 THEN $a WHEN $a >= 0 THEN SQRT($a) END",
    "sin": "CASE WHEN ABS($a) < 9e999 THEN SIN($a) END",
    "cos": "CASE WHEN ABS($a) < 9e999 THEN COS($a) END",
    "tan": "CASE WHEN ABS($a) < 9e999 THEN TAN($a) END",
    "sinh": f"CASE WHEN ABS($a) > {_MAX_ASINH} THEN SIGN($a) * 9e999 ELSE SINH($a) END",
    "cosh": f"CASE WHEN ABS($a) > {_MAX_ASINH} THEN 9e999 ELSE COSH($a) END",
    "sign": "SIGN($a) * 1e0",
}

# For the engines that lack the hyperbolic functions. Near zero the exponentials would cancel.
HYPERBOLIC_TEMPLATES = {
    "tanh": """CASE WHEN ABS($a) < 1e-3 THEN $a * (1e0 - $a * $a / 3e0) WHEN ABS($a) > 20 THEN SIGN($a) * 1e0
        ELSE 1e0 - 2e0 / (EXP(2e0 * $a) + 1e0) END""",
    "sinh": f"""CASE WHEN ABS($a) < 1e-3 THEN $a * (1e0 + $a * $a / 6e0) WHEN ABS($a) > {_MAX_ASINH}
        THEN SIGN($a) * 9e999 ELSE {_HALF_EXP} - {_HALF_INVERSE_EXP} END""",
    "cosh": f"CASE WHEN ABS($a) > {_MAX_ASINH} THEN 9e999 ELSE {_HALF_EXP} + {_HALF_INVERSE_EXP} END",
}

# Not every engine has a remainder of doubles. Here `$c` is `$a / $b`, and its floor times either part of `$b`
# is exact up to a quotient of 2²⁶. The result's sign is wrong if the quotient was rounded up to an integer.
REMAINDER = f"""CASE WHEN ABS($a) < ABS($b) THEN $a
    WHEN ABS($c) < 9007199254740992e0 AND ABS($a) < 1e299 AND ABS($b) < 1e299
    THEN $a - FLOOR($c) * {_HIGH_BITS} - FLOOR($c) * ($b - {_HIGH_BITS}) END"""
MODULO = "CASE WHEN SIGN($a) * SIGN($b) < 0 THEN $a + $b ELSE $a END"  # `$a` is the `REMAINDER`
# `$a` is the `REMAINDER`, and `$c` is the quotient.
FLOOR_QUOTIENT = """CASE WHEN $b = 0 THEN $c WHEN $c = FLOOR($c) AND SIGN($a) * SIGN($b) < 0 THEN $c - 1e0
    WHEN ABS($c) < 9e999 THEN FLOOR($c) + 0e0 END"""
