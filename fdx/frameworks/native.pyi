from fdx.frameworks.base import Framework

framework: Framework
legacy_capsule: Framework
