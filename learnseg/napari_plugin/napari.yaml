name: learnseg
display_name: learnseg
contributions:
  commands:
    - id: learnseg.learn
      title: Learn from strokes
      python_name: learnseg.napari_plugin.learning:LearningPanel
    - id: learnseg.cut_out
      title: Cut out an object
      python_name: learnseg.napari_plugin.cutting:CuttingPanel
  widgets:
    - command: learnseg.learn
      display_name: Learn from strokes
    - command: learnseg.cut_out
      display_name: Cut out an object
