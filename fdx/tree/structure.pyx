"""A tree as a list of its arrays, and the way back from a list of results."""

cimport cython
from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_GetName
from libc.stdint cimport uintptr_t

from fdx.frameworks.array_likes cimport has_any_protocol
from fdx.frameworks.dispatch cimport reader_for

from collections import OrderedDict

import numpy as np

from fdx.errors import BadArgumentError
from fdx.frameworks import array_likes, buffers
from fdx.tree.containers import is_table, take_apart

cdef enum:
    MAX_DEPTH = 100
    MAX_TYPES = 64  # Bounds the classes that `array_types` keeps alive.

cdef object last_resort = buffers.interface_reader, literals = array_likes.literal_reader
cdef object Ordered = OrderedDict
cdef set array_types = set()
cdef tuple NOT_ARRAYS = (str, bytes, bytearray, type, np.void, np.datetime64, np.timedelta64)


class Leaf:
    """Marks the place of an array. The class is the mark, since a pickle keeps it the same."""


cdef object LEAF = Leaf


@cython.final
cdef class Node:
    """A container. Each child is a Node, LEAF, or a value that passes through."""
    cdef object source  # Holding it keeps its address from being used again.
    cdef object build, template  # As in containers.Parts. Without `build`, a built-in type.
    cdef list keys, children
    cdef str step
    cdef bint is_open, is_shared, has_arrays

    cdef object make(self, list children):
        cdef Py_ssize_t index
        if self.build is not None:
            return self.build(self.template, self.keys, children)
        if self.keys is None:
            return children if self.template is list else tuple(children)
        cdef dict plain
        if self.template is dict:
            plain = {}
            for index in range(len(children)):
                plain[self.keys[index]] = children[index]
            return plain
        ordered = Ordered()
        for index in range(len(children)):
            ordered[self.keys[index]] = children[index]
        if self.template:
            vars(ordered).update(self.template)  # A state dict keeps its _metadata there.
        return ordered

    def __reduce__(self):
        return restore_node, (self.build, self.template, self.keys, self.children, self.is_shared)

    cdef int forget_source(self) except -1:
        if self.source is not None:
            if self.template is self.source:
                self.template = self.make([None] * len(self.children))
            self.source = None
            for child in self.children:
                if type(child) is Node:
                    (<Node>child).forget_source()
        return 0


def restore_node(build, template, list keys, list children, bint is_shared):
    cdef Node node = Node.__new__(Node)
    node.build, node.template, node.keys, node.children = build, template, keys, children
    node.is_shared = is_shared
    return node


@cython.final
cdef class Walk:
    """One pass over a tree, or over its Nodes."""
    cdef list leaves
    cdef dict seen  # A container that stands in several places is visited once, and stays one.
    cdef list path  # Steps, the innermost first.
    cdef Py_ssize_t count  # The depth of a visit, or the arrays that were passed.
    cdef object last_array_type

    cdef object visit(self, object value):
        """Return what stands for the value among a Node's children."""
        kind = type(value)
        if kind is int or kind is str or kind is float or kind is bool or value is None:
            return value
        cdef bint is_builtin = kind is dict or kind is list or kind is tuple or kind is Ordered
        if not is_builtin and self.has_array_type(value):
            self.leaves.append(value)
            return LEAF
        cdef Node node = self.seen.get(<uintptr_t><void*>value)
        if node is not None:
            if node.is_open:
                raise BadArgumentError("this container holds itself, so the tree has no end")
            node.is_shared = True
            return node if node.has_arrays or is_builtin else value
        node = open_builtin(value) if is_builtin else open_other(value)
        if node is None:
            if not is_array_anyway(value):
                return value
            self.leaves.append(value)
            return LEAF
        node.source, self.seen[<uintptr_t><void*>value] = value, node
        self.visit_children(node)
        return node if node.has_arrays or is_builtin else value

    cdef inline bint has_array_type(self, object value) except -1:
        if type(value) is not self.last_array_type:
            if type(value) not in array_types:
                if not is_array_type(value):
                    return False
                if len(array_types) == MAX_TYPES:
                    array_types.clear()
                array_types.add(type(value))
            self.last_array_type = type(value)
        return True

    cdef int visit_children(self, Node node) except -1:
        cdef Py_ssize_t index = 0
        if self.count == MAX_DEPTH:
            raise BadArgumentError(f"the tree is nested more than {<int>MAX_DEPTH} deep")
        node.is_open, self.count = True, self.count + 1
        try:
            for index in range(len(node.children)):
                child = node.children[index] = self.visit(node.children[index])
                if child is LEAF or type(child) is Node and (<Node>child).has_arrays:
                    node.has_arrays = True
        except Exception:
            self.path.append(step_to(node, index))
            raise
        node.is_open, self.count = False, self.count - 1
        return 0

    cdef object fill(self, object child):
        """Put the next results in the places of the arrays."""
        if child is LEAF:
            self.count += 1
            return self.leaves[self.count - 1]
        if type(child) is not Node:
            return child
        cdef Node node = <Node>child
        if node.is_shared and node in self.seen:
            return self.seen[node]
        cdef list children = node.children[:]
        cdef Py_ssize_t index
        for index in range(len(children)):
            children[index] = self.fill(children[index])
        built = node.make(children)
        if node.is_shared:
            self.seen[node] = built
        return built

    cdef bint find(self, object child) except -1:
        """Pass `count` arrays, and note the path to the next."""
        if child is LEAF:
            self.count -= 1
            return self.count < 0
        if type(child) is Node and child not in self.seen:
            self.seen[child] = None
            for index, inner in enumerate((<Node>child).children):
                if self.find(inner):
                    self.path.append(step_to(child, index))
                    return True
        return False


cdef Walk new_walk(list leaves):
    cdef Walk walk = Walk.__new__(Walk)
    walk.leaves, walk.seen, walk.path = leaves, {}, []
    return walk


cdef bint is_array_type(object value) except -1:
    """Such a value is never taken apart, even if it is a container too."""
    reader = reader_for(value)
    return not (
        reader is last_resort or reader is literals or isinstance(value, NOT_ARRAYS)
        or PyCapsule_CheckExact(value) or is_table(value)
    )


cdef bint is_array_anyway(object value) except -1:
    """For a value that is no container, and whose type does not tell."""
    if PyCapsule_CheckExact(value):
        name = PyCapsule_GetName(value)
        return name != NULL and b"dltensor" in <bytes>name
    return not isinstance(value, NOT_ARRAYS) and has_any_protocol(value)


cdef Node open_builtin(object value):
    cdef Node node = Node.__new__(Node)
    node.template, node.step = type(value), "[{!r}]"
    if node.template is list or node.template is tuple:
        node.children = list(value)
        return node
    node.keys, node.children = list(value), list(value.values())
    if node.template is Ordered:
        node.template = vars(value)
    return node


cdef Node open_other(object value):
    parts = take_apart(value)
    if parts is None:
        return None
    cdef Node node = Node.__new__(Node)
    node.build, node.template, node.keys, node.children, node.step = parts
    return node


cdef str step_to(Node node, Py_ssize_t index):
    return f"[{index}]" if node.keys is None else node.step.format(node.keys[index])


cdef object with_path(object error, list path):
    """Keep the error's type, since callers catch by it. `path` is the innermost step first."""
    if len(path) > 8:
        path = [*path[:2], "...", *path[-4:]]
    if path:
        place = f"at tree{''.join(reversed(path))}"
        if len(error.args) == 1 and type(error.args[0]) is str:
            error.args = (f"{place}: {error.args[0]}",)
        else:
            error.__notes__ = [*getattr(error, "__notes__", ()), place]
    return error


@cython.final
cdef class Structure:
    """A tree's containers, and its arrays as `leaves`."""

    def forget_arrays(self):
        """Let go of the arrays and of the containers that held them. It can then be pickled."""
        self.leaves = []
        if type(self.root) is Node:
            (<Node>self.root).forget_source()

    cpdef object rebuild(self, list results):
        """A new tree, with a result in the place of each leaf."""
        return new_walk(results).fill(self.root)

    cpdef object blame(self, Py_ssize_t leaf, object error):
        """The same error, once its message names the path to that leaf."""
        cdef Walk walk = new_walk(None)
        walk.count = leaf
        walk.find(self.root)
        return with_path(error, walk.path)

    def __reduce__(self):
        return restore_structure, (self.root,)


def restore_structure(root):
    cdef Structure structure = Structure.__new__(Structure)
    structure.root, structure.leaves = root, []
    return structure


cpdef Structure flatten(object tree):
    cdef Structure structure = Structure.__new__(Structure)
    cdef Walk walk = new_walk([])
    try:
        structure.root, structure.leaves = walk.visit(tree), walk.leaves
    except Exception as error:
        raise with_path(error, walk.path)
    return structure
