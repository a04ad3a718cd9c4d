/* A Python extension that repeats a call without running any Python: see runtime/launcher.py.
 *
 * A plan says what the arguments of a checked call looked like, what it allocated and what it ran. Arguments that look
 * the same need no other check, and anything else is answered with None. */
#include <Python.h>
#include <stdbool.h>
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/ndarrayobject.h>

/* The fields of the named tuples in launcher.py. A shape is the bytes of an array of npy_intp. */
enum { PLAN_KEYWORDS, PLAN_INPUTS, PLAN_BUFFERS, PLAN_ENTRY, PLAN_SIZES, PLAN_THREADS };
enum { INPUT_TYPE, INPUT_DTYPE, INPUT_SHAPE, INPUT_WANTED };
enum { BUFFER_DTYPE, BUFFER_SHAPE, BUFFER_ALLOCATE };
enum { ALIGNMENT = 64 };

#define FIELD PyTuple_GET_ITEM
#define DTYPE(tuple, field) ((PyArray_Descr *)FIELD(tuple, field))

typedef int (*entry_fn)(const int64_t *sizes, void *const *data, void *work, const void *threads);

static int rank(PyObject *shape) { return (int)(PyBytes_GET_SIZE(shape) / (Py_ssize_t)sizeof(npy_intp)); }
static const npy_intp *extents(PyObject *shape) { return (const npy_intp *)PyBytes_AS_STRING(shape); }

static bool input_matches(PyObject *input, PyObject *argument) {
    if ((PyObject *)Py_TYPE(argument) != FIELD(input, INPUT_TYPE)) return false;
    if (!PyArray_CheckExact(argument)) return true; /* a scalar's type says it all */
    PyArrayObject *array = (PyArrayObject *)argument;
    PyObject *shape = FIELD(input, INPUT_SHAPE);
    PyArray_Descr *dtype = DTYPE(input, INPUT_DTYPE);
    return PyArray_NDIM(array) == rank(shape) && PyArray_CompareLists(PyArray_DIMS(array), extents(shape), rank(shape))
           && (PyArray_DESCR(array) == dtype || PyArray_EquivTypes(PyArray_DESCR(array), dtype));
}

static bool plan_matches(PyObject *plan, PyObject *const *arguments, Py_ssize_t count, PyObject *names) {
    PyObject *inputs = FIELD(plan, PLAN_INPUTS), *keywords = FIELD(plan, PLAN_KEYWORDS);
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
    if (count != PyTuple_GET_SIZE(inputs) || named != PyDict_GET_SIZE(keywords)) return false;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!input_matches(FIELD(inputs, i), arguments[i])) return false;
    for (Py_ssize_t i = 0; i < named; i++) {
        PyObject *size = PyDict_GetItem(keywords, FIELD(names, i)), *given = arguments[count + i];
        if (!size || !PyLong_CheckExact(given) || PyObject_RichCompareBool(size, given, Py_EQ) != 1) return false;
    }
    return true;
}

/* The argument as a C-contiguous, aligned array of the dtype that the kernel reads. */
static PyObject *convert(PyObject *input, PyObject *argument) {
    PyArray_Descr *wanted = DTYPE(input, INPUT_WANTED);
    PyArrayObject *array = (PyArrayObject *)argument;
    if (PyArray_CheckExact(argument) && PyArray_DESCR(array) == wanted && PyArray_ISCARRAY_RO(array))
        return Py_NewRef(argument);
    Py_INCREF(wanted);
    return PyArray_FromAny(argument, wanted, 0, 0, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST, NULL);
}

static PyObject *allocate(PyObject *buffer) {
    if (FIELD(buffer, BUFFER_ALLOCATE) != Py_None) return PyObject_CallNoArgs(FIELD(buffer, BUFFER_ALLOCATE));
    PyArray_Descr *dtype = DTYPE(buffer, BUFFER_DTYPE);
    PyObject *shape = FIELD(buffer, BUFFER_SHAPE);
    Py_INCREF(dtype);
    return PyArray_NewFromDescr(&PyArray_Type, dtype, rank(shape), extents(shape), NULL, NULL, 0, NULL);
}

static PyObject *pack_results(PyObject *const *arrays, Py_ssize_t count) {
    PyObject *results = PyTuple_New(count);
    for (Py_ssize_t i = 0; results && i < count; i++) {
        PyObject *result = PyArray_Return((PyArrayObject *)Py_NewRef(arrays[i])); /* rank 0 becomes a scalar */
        if (result) PyTuple_SET_ITEM(results, i, result);
        else Py_CLEAR(results);
    }
    return results;
}

/* The results, or NULL. A plan's buffers are its results and then its workspace. */
static PyObject *launch(PyObject *plan, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *inputs = FIELD(plan, PLAN_INPUTS), *buffers = FIELD(plan, PLAN_BUFFERS), *results = NULL;
    Py_ssize_t total = count + PyTuple_GET_SIZE(buffers), held = 0;
    PyObject *arrays[total];
    void *data[total];
    for (; held < total; held++) {
        arrays[held] = held < count ? convert(FIELD(inputs, held), arguments[held])
                                    : allocate(FIELD(buffers, held - count));
        if (!arrays[held]) break;
        data[held] = PyArray_DATA((PyArrayObject *)arrays[held]);
    }
    if (held == total) {
        entry_fn entry = (entry_fn)PyLong_AsVoidPtr(FIELD(plan, PLAN_ENTRY));
        const int64_t *sizes = PyArray_DATA((PyArrayObject *)FIELD(plan, PLAN_SIZES));
        const void *threads = PyLong_AsVoidPtr(FIELD(plan, PLAN_THREADS));
        void *work = (char *)data[total - 1] + -(uintptr_t)data[total - 1] % ALIGNMENT;
        int status;
        Py_BEGIN_ALLOW_THREADS
        status = entry(sizes, data, work, threads);
        Py_END_ALLOW_THREADS
        if (status == 0) results = pack_results(arrays + count, total - 1 - count);
    }
    while (held > 0) Py_DECREF(arrays[--held]);
    return results;
}

static PyObject *repeat(PyObject *plans, PyObject *const *arguments, Py_ssize_t count, PyObject *names) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(plans); i++) {
        PyObject *plan = PyList_GET_ITEM(plans, i);
        if (!plan_matches(plan, arguments, count, names)) continue;
        Py_INCREF(plan); /* another thread may drop it from the list meanwhile */
        PyObject *results = launch(plan, arguments, count);
        Py_DECREF(plan);
        if (results || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))) return results;
        PyErr_Clear(); /* the checked path meets the same failure, and explains it */
        break;
    }
    Py_RETURN_NONE;
}

static PyMethodDef repeat_method = {"repeat", (PyCFunction)(void (*)(void))repeat, METH_FASTCALL | METH_KEYWORDS, NULL};

static PyObject *repeater(PyObject *Py_UNUSED(module), PyObject *plans) {
    return PyCFunction_New(&repeat_method, plans);
}

static PyMethodDef methods[] = {{"repeater", repeater, METH_O, "The function that follows a list of plans."}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensorad_launcher", .m_methods = methods};

PyMODINIT_FUNC PyInit_tensorad_launcher(void) {
    import_array();
    return PyModuleDef_Init(&definition);
}
