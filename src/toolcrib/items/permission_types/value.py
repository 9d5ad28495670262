"""The `value` permission: a setting that `toolcrib import` moved out of an item. Its target is the value itself.

The value may be code, which the user must review, or a password, which an agent must not see. It therefore appears
only in the text of an approval request, and a grant stores its hash.
"""

from toolcrib.items.permission_types.spec import PermissionSpec

SPEC = PermissionSpec(description_template="use the imported value {name}")
