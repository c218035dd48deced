from fdx.frameworks.base import Framework, Reader

framework: Framework
scalar_reader: Reader
