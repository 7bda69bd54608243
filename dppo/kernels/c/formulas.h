// Formulas over one double of each env, as formulas.py writes them. Each operation rounds as NumPy's does.

// By NumPy's names. The arguments are x, y and z, and a truth value is 0 or 1.
#define FORMULA_OPERATIONS(X) \
    X(add, x + y) X(subtract, x - y) X(multiply, x * y) X(divide, x / y) X(remainder, floored_mod(x, y)) \
    X(negative, -x) X(absolute, fabs(x)) X(floor, floor(x)) X(trunc, trunc(x)) X(sqrt, sqrt(x)) \
    X(exp, exp(x)) X(tanh, tanh(x)) X(sin, sin(x)) X(cos, cos(x)) X(arctan2, atan2(x, y)) \
    X(maximum, x > y || x != x ? x : y) X(minimum, x < y || x != x ? x : y) X(where, x != 0 ? y : z) \
    X(less, x < y) X(less_equal, x <= y) X(greater, x > y) X(greater_equal, x >= y) \
    X(equal, x == y) X(not_equal, x != y) X(logical_not, x == 0) \
    X(logical_and, (x != 0) & (y != 0)) X(logical_or, (x != 0) | (y != 0))
// These touch memory, or take no argument.
#define FORMULA_MOVES(X) X(constant, ) X(load_float64, ) X(load_int64, ) X(look_up, ) X(store, )

#define AS_NUMBER(name, value) FORMULA_##name,
enum { FORMULA_MOVES(AS_NUMBER) FORMULA_OPERATIONS(AS_NUMBER) };
#undef AS_NUMBER

#define AS_NAME(name, value) " " #name
const char *formula_operation_names(void) { return FORMULA_MOVES(AS_NAME) FORMULA_OPERATIONS(AS_NAME); }
#undef AS_NAME

// Instruction i leaves its result in register i.
typedef struct {
    Int operation, arguments[3];
    char *address;
    Int stride, length;
    double constant;
} FormulaInstruction;

// So many envs at a time keep the registers in the processor's cache.
enum { FORMULA_ENVS = 32 };

INLINE double floored_mod(double x, double y) {
    const double rest = fmod(x, y);
    return rest == 0 ? copysign(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

Int formula_register_size(void) { return FORMULA_ENVS; }

// A place outside the table gives NaN, which the checks of the terms report.
INLINE double looked_up(const FormulaInstruction *table, double place) {
    return place >= 0 && place < table->length ? *(double *)(table->address + (Int)place * table->stride) : NAN;
}

void run_formulas(Int length, const FormulaInstruction *code, Int envs, double (*registers)[FORMULA_ENVS]) {
    for (Int start = 0; start < envs; start += FORMULA_ENVS) {
        const Int count = MIN(FORMULA_ENVS, envs - start);
        FOR(place, length) {
            const FormulaInstruction now = code[place];
            const double *xs = registers[now.arguments[0]], *ys = registers[now.arguments[1]];
            const double *zs = registers[now.arguments[2]];
            double *out = registers[place];
#define OF_ENV(type, i) (*(type *)(now.address + (start + i) * now.stride))
#define AS_CASE(name, value)                              \
    case FORMULA_##name:                                  \
        INDEPENDENT FOR(i, count) {                       \
            const double x = xs[i], y = ys[i], z = zs[i]; \
            (void)y, (void)z, out[i] = value;             \
        }                                                 \
        break;
            switch (now.operation) {
                case FORMULA_constant: FOR(i, start == 0 ? count : 0) out[i] = now.constant; break;
                case FORMULA_load_float64: FOR(i, count) out[i] = OF_ENV(double, i); break;
                case FORMULA_load_int64: FOR(i, count) out[i] = OF_ENV(int64_t, i); break;
                case FORMULA_look_up: FOR(i, count) out[i] = looked_up(&now, xs[i]); break;
                case FORMULA_store: FOR(i, count) OF_ENV(double, i) = xs[i]; break;
                FORMULA_OPERATIONS(AS_CASE)
            }
#undef AS_CASE
#undef OF_ENV
        }
    }
}
